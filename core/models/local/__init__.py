"""The `local` engine: OpenVINO GenAI on the CPU."""
