topology: orchestrator
rounds: 4
agents:
  - name: lead
    prompt: >-
      You lead a team. Hand out one small piece of work at a time: the analyst reasons, the
      computer calculates. When you know the answer, reply "Answer: ..." and nothing else.
  - name: analyst
    prompt: Do what the lead asks, in a few sentences.
  - name: computer
    prompt: Do the calculation that the lead asks for, and report its result.
    tools: [calculator]
    turns: 3
