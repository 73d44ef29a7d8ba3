topology: chain
agents:
  - name: researcher
    prompt: Look up the facts that the question needs, one at a time.
    tools: [search, read]
    turns: 2
    max_tokens: 60
    stop: ["\n"]
    examples:
      - input: In which country was the composer of the opera Rusalka born?
        reply: search(composer of the opera Rusalka)
      - input: "search: Rusalka (opera): Rusalka is an opera by Antonin Dvorak."
        reply: search(Antonin Dvorak born)
  - name: answerer
    prompt: Answer the question from the facts found, in as few words as you can.
    max_tokens: 30
    stop: ["\n"]
    examples:
      - input: |-
          Which river runs through the capital of Hungary?
          researcher: search(capital of Hungary river)
          search: Budapest: Budapest, the capital of Hungary, lies on the Danube.
        reply: "Answer: the Danube"
