"""Programs that run inside the sandbox. They import only each other and the standard library."""
