# The cases of card-fraud.yaml. docs/reference/test-cases.md describes them.

cases:
  - name: the sixth payment in 10 minutes raises an alert
    start: 2026-03-01T10:30:00Z
    steps:
      - send:
          - value: {card: c-1, country: FR, at: "2026-03-01T10:00:00Z"}
          - value: {card: c-1, country: FR, at: "2026-03-01T10:02:00Z"}
          - value: {card: c-1, country: FR, at: "2026-03-01T10:04:00Z"}
          - value: {card: c-1, country: FR, at: "2026-03-01T10:06:00Z"}
          - value: {card: c-1, country: FR, at: "2026-03-01T10:08:00Z"}
          - value: {card: c-2, country: US, at: "2026-03-01T10:09:00Z"}
          # The first payment has left the window by now.
          - value: {card: c-1, country: FR, at: "2026-03-01T10:10:00Z"}
      - expect: [filtered, filtered, filtered, filtered, filtered, filtered, filtered]
      - send: {value: {card: c-1, country: FR, at: "2026-03-01T10:11:00Z"}}
      - expect:
          - output: {key: c-1, value: {at: "2026-03-01T10:11:00Z", tooMany: true, twoCountries: false}}

  - name: two countries within an hour raise an alert
    start: 2026-03-01T11:00:00Z
    steps:
      - send:
          - value: {card: c-1, country: FR, at: "2026-03-01T10:00:00Z"}
          - value: {card: c-1, country: BR, at: "2026-03-01T10:59:00Z"}
      - expect:
          - output: {key: c-1, value: {at: "2026-03-01T10:59:00Z", tooMany: false, twoCountries: true}}

  - name: two countries an hour apart do not
    start: 2026-03-01T11:00:00Z
    steps:
      - send:
          - value: {card: c-1, country: FR, at: "2026-03-01T10:00:00Z"}
          - value: {card: c-1, country: BE, at: "2026-03-01T11:00:00Z"}
      - expect: [filtered, filtered]

  - name: the payments of a backlog are taken in the order of their times, whatever their partitions
    start: 2026-03-01T11:00:00Z
    steps:
      - send:
          - {partition: 0, value: {card: c-1, country: BR, at: "2026-03-01T10:30:00Z"}}
          - {partition: 1, value: {card: c-1, country: FR, at: "2026-03-01T10:00:00Z"}}
      - expect:
          - output: {key: c-1, value: {at: "2026-03-01T10:30:00Z", tooMany: false, twoCountries: true}}
