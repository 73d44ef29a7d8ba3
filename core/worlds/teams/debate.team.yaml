topology: debate
rounds: 2
agents:
  - name: proposer
    prompt: 'Work the task out briefly. Weigh any other answers shown. End with a line "Answer: ...".'
  - name: sceptic
    prompt: 'Look for the trap in the task and in any other answers shown. End with a line "Answer: ...".'
  - name: checker
    prompt: 'Solve the task, and check your result a second way. End with a line "Answer: ...".'
