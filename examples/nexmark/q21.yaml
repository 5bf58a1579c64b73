# Add channel id: each bid with its channel's id, which is well known or else stands in its URL.

name: nexmark
kafka:
  brokers: ${KAFKA_BROKERS:-localhost:9092}
stages:
  q21:
    from: nexmark.bids
    steps:
      - let:
          known: '{"apple": "0", "google": "1", "facebook": "2", "baidu": "3"}[?value.channel.lower()]'
          channelId: known.or(regex.extract(value.url, "(?:&|^)channel_id=([^&]*)"))
      - filter: channelId.hasValue()
      - map:
          auction: value.auction
          bidder: value.bidder
          price: value.price
          channel: value.channel
          channelId: channelId
    to: nexmark.q21.results
