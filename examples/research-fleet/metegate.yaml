egress:
  contact: https://example.com/research-bot
  hosts:
    # The stand-in library. A public host needs no entry: it gets one request a second from the whole fleet.
    "127.0.0.1:9400": { private: true, interval: 50ms }

profiles:
  research:
    ttl: 30m
    limits: { calls: 40 } # for the lead and all of its readers together
    allow:
      web: { urls: ["http://127.0.0.1:9400/"] }
