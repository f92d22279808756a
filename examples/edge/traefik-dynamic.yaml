# Traefik asks Metegate about each request and forwards it itself. This is a dynamic configuration for the file provider.
http:
  routers:
    # The check itself is left out: only the edge may ask it.
    negotiation:
      rule: PathRegexp(`^/(\.metegate/(token|revoke|device)$|\.well-known/oauth-(protected-resource|authorization-server))`)
      priority: 3
      service: metegate
    # Traefik cannot copy a header of the check into the reply, so `private` goes by the request's credentials.
    contracts:
      rule: HeaderRegexp(`Authorization`, `.`) || HeaderRegexp(`Metegate-Authorization`, `.`) || HeaderRegexp(`Signature-Agent`, `.`)
      priority: 2
      middlewares: [check, hide-token, private]
      service: origin
    others:
      rule: PathPrefix(`/`)
      priority: 1
      middlewares: [check]
      service: origin

  middlewares:
    check:
      forwardAuth:
        address: http://127.0.0.1:8080/.metegate/check
        trustForwardHeader: false
        authResponseHeaders: [Authorization]
        # Removes every header of the client's that matches, then copies those of the check.
        authResponseHeadersRegex: (?i)^Metegate[-_](Contract|Workload|Subject|Purpose)$
    hide-token:
      headers:
        customRequestHeaders: { Metegate-Authorization: "" }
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
