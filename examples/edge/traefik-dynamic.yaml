# Traefik asks Metegate about each request and forwards it itself. This is a dynamic configuration for the file provider.
http:
  routers:
    # The check itself is left out: only the edge may ask it.
    negotiation:
      rule: PathRegexp(`^/(\.metegate/(token|revoke|device)$|\.well-known/oauth-(protected-resource|authorization-server))`)
      priority: 3
      service: metegate
    # Traefik cannot turn the check's answer to a CORS preflight into a success. These allow any page and no cookies.
    preflights:
      rule: Method(`OPTIONS`) && HeaderRegexp(`Origin`, `.`) && HeaderRegexp(`Access-Control-Request-Method`, `.`)
      priority: 3
      service: metegate
    # Traefik cannot copy a header of the check into the reply, so `private` goes by the request's credentials.
    contracts:
      rule: HeaderRegexp(`Authorization`, `.`) || HeaderRegexp(`Metegate-Authorization`, `.`) || HeaderRegexp(`Signature-Agent`, `.`)
      priority: 2
      middlewares: [check, strip, private]
      service: origin
    others:
      rule: PathPrefix(`/`)
      priority: 1
      middlewares: [check, strip]
      service: origin

  middlewares:
    check:
      forwardAuth:
        address: http://127.0.0.1:8080/.metegate/check
        trustForwardHeader: false
        authResponseHeaders: [Authorization]
        # Removes every header of the client's that matches, then copies those of the check.
        authResponseHeadersRegex: (?i)^Metegate[-_](Contract|Workload|Subject|Purpose)$
    strip:
      headers:
        customRequestHeaders:
          Metegate-Authorization: ""
          Forwarded: ""
          X-Forwarded-Prefix: ""
          X-Original-URL: ""
          X-Rewrite-URL: ""
    private:
      headers:
        customResponseHeaders: { Cache-Control: private }

  services:
    metegate:
      loadBalancer:
        servers: [{ url: "http://127.0.0.1:8080" }]
    origin:
      loadBalancer:
        servers: [{ url: "http://127.0.0.1:3000" }]
