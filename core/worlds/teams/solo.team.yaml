topology: single
agents:
  - name: solver
    prompt: 'Work the task out briefly, then end with a line "Answer: ..." that holds only the answer.'
