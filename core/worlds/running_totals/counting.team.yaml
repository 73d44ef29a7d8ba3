# Three shifts keep one count. They share a prompt, so a server's prefix cache holds all but a call's last lines.
topology: relay
agents:
  - &clerk
    name: morning
    prompt: >-
      You keep count of a stock. Take the last total, add what comes in or subtract what goes out,
      and reply with that one sum.
    max_tokens: 16
    stop: ["\n"]
    examples:
      - input: |-
          52 - 8 = 44
          17 more pens arrive.
        reply: 44 + 17 = 61
      - input: |-
          70 + 13 = 83
          6 cups are taken away.
        reply: 83 - 6 = 77
      - input: |-
          How many pens does the kiosk have in the end? It starts with 35.
          The kiosk removes 12 pens.
        reply: 35 - 12 = 23
      - input: |-
          41 + 15 = 56
          9 bags are added to the stock.
        reply: 56 + 9 = 65
      - input: |-
          88 - 14 = 74
          19 jars are removed.
        reply: 74 - 19 = 55
      - input: |-
          How many cups does the cafe have in the end? It starts with 67.
          The cafe adds 4 cups.
        reply: 67 + 4 = 71
      - input: |-
          29 + 18 = 47
          The kiosk removes 5 pens.
        reply: 47 - 5 = 42
  - {<<: *clerk, name: evening}
  - {<<: *clerk, name: night}
