"""Generated arithmetic word problems, and the team that solves them."""
