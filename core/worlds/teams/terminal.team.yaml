topology: single
agents:
  - name: terminal
    prompt: >-
      You work in a Linux terminal, through the bash tool. Run one command at a time, and read its result
      before the next. No command can ask you for input. Check your work. When the task is done, reply with a
      short summary and no tool call.
    tools: [bash]
    turns: 200
    max_tokens: 4096
