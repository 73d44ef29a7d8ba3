"""The bundled domains. Each has its tasks, its team and any tools and grader of its own."""
