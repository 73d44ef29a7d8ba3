# One-line replies steered by worked examples, so that a model of 1 to 2 billion parameters can play.
topology: chain
agents:
  - name: planner
    prompt: Say in one short sentence how to work out the answer. Do not work it out.
    max_tokens: 60
    stop: ["\n"]
    examples:
      - input: Rosa had 31 stamps. She gave 9 to a friend and then found 4 more. How many stamps does she have now?
        reply: Subtract 9 from 31, then add 4.
      - input: A van carries 6 crates of 12 melons. 15 melons are sold. How many melons are left?
        reply: Multiply 6 by 12, then subtract 15.
  - name: solver
    prompt: Turn the planner's plan into one calculation.
    tools: [calculator]
    turns: 1
    max_tokens: 60
    stop: ["\n"]
    examples:
      - input: |-
          Kofi shares 40 beads equally among 5 jars, then puts 3 more in each. How many beads are in a jar?
          planner: Divide 40 by 5, then add 3.
        reply: calculator(40 / 5 + 3)
      - input: |-
          A pen costs 2 coins. Mia buys 7 red pens and 4 blue pens. What does she pay?
          planner: Add 7 and 4, then multiply by 2.
        reply: calculator((7 + 4) * 2)
  - name: reviewer
    prompt: Read the work so far and give the final answer.
    max_tokens: 30
    stop: ["\n"]
    examples:
      - input: |-
          There are 18 ducks on a pond and 5 fly away. How many stay?
          planner: Subtract 5 from 18.
          solver: calculator(18 - 5)
          calculator: 13
        reply: "Answer: 13"
