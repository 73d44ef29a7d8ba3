topology: single
agents:
  - name: assistant
    prompt: >-
      You work in customer service. Look the facts up before you act, and do only what the policy
      allows. When you are done, tell the customer what you did.
    tools: [support]
    turns: 12
