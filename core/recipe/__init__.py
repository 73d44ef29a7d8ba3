"""The recipe: one strict YAML file that describes a build."""
