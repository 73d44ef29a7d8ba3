topology: review
rounds: 2
test: run_examples
agents:
  - name: writer
    prompt: >-
      Write the Python function that is asked for. If a reviewer found a bug, mend it.
      Reply with one short code block, with no comments, docstring or explanation.
    examples:
      - input: |-
          Write a function to double each number in a list.
          assert double_all([1, 2]) == [2, 4]
        reply: |-
          ```python
          def double_all(numbers):
              return [2 * n for n in numbers]
          ```
  - name: reviewer
    prompt: Reply APPROVE if the code is right. Otherwise say in one sentence what is wrong.
    max_tokens: 60
    stop: ["\n"]
    examples:
      - input: |-
          Write a function to get the last item of a list.
          writer: def last(items): return items[0]
          run_examples: Failed: assert last([1, 2]) == 2
        reply: It returns the first item instead of the last.
      - input: |-
          Write a function to negate a number.
          writer: def negate(n): return -n
          run_examples: All examples passed.
        reply: APPROVE
