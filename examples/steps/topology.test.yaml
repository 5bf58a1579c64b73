# The cases of topology.yaml. Synchronous steps run, and async ones are scripted.

cases:
  - name: a card is masked, and a mistyped one is dead-lettered
    replies:
      - returns: {fields: {shelf: A7}}
    steps:
      - send:
          - {key: ann, value: {card: "4242424242424242", item: 1, cents: 450, weight: 1.50}}
          - {key: ann, value: {card: "4242424242424243", item: 1, cents: 450}}
      - expect:
          - call: {step: "steps[2].use", body: {card: "*4242", item: 1, cents: 450, weight: 1.50, account: {spent: 450, declined: 0}}}
          - output:
              value: {card: "*4242", item: 1, cents: 450, weight: 1.50, account: {spent: 450, declined: 0}, shelf: A7}
          - dead_letter: {class: invalid, step: "steps[0].use", message: mistyped}

  - name: a budget counts what is dropped, but not what fails
    replies:
      - fail: invalid
      - {returns: {}, times: 2}
    steps:
      - send:
          - {key: ann, value: {card: "4242424242424242", item: 1, cents: 9000}}
          - {key: ann, value: {card: "4242424242424242", item: 2, cents: 6000}}
          - {key: ann, value: {card: "4242424242424242", item: 3, cents: 6000}}
          - {key: ann, value: {card: "4242424242424242", item: 4, cents: 4000}}
      - expect:
          - dead_letter: {step: "steps[2].use"}
          - output: {value: {card: "*4242", item: 2, cents: 6000, account: {spent: 6000, declined: 0}}}
          - filtered
          - output: {value: {card: "*4242", item: 4, cents: 4000, account: {spent: 10000, declined: 1}}}

  - name: an order that is retried is counted once
    replies:
      - {fail: transient, times: 2}
      - fail: timeout
      - returns: {}
    steps:
      - send: {key: ann, value: {card: "4242424242424242", item: 1, cents: 100}}
      - expect:
          - retry: {tier: 1, attempt: 3, message: timed out after 2s}
      - wait: 10s
      - expect:
          - output: {value: {card: "*4242", item: 1, cents: 100, account: {spent: 100, declined: 0}}}
