# Envoy asks Metegate about each request and forwards it itself.
# This recipe has not been run in Envoy: only Metegate's side of the exchange is tested. Try it before you rely on it.
static_resources:
  listeners:
    - address:
        socket_address: { address: 127.0.0.1, port_value: 8000 }
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: site
                use_remote_address: true
                common_http_protocol_options:
                  headers_with_underscores_action: DROP_HEADER
                route_config:
                  request_headers_to_remove:
                    [forwarded, x-forwarded-host, x-forwarded-prefix, x-real-ip, x-original-url, x-rewrite-url]
                  virtual_hosts:
                    - name: site
                      domains: ["*"]
                      routes:
                        # Negotiation. The check itself is left out: only the edge may ask it.
                        - match:
                            safe_regex:
                              regex: '/\.metegate/(token|revoke|device)|/\.well-known/oauth-(protected-resource.*|authorization-server)'
                          route: { cluster: metegate }
                          typed_per_filter_config:
                            envoy.filters.http.ext_authz:
                              "@type": type.googleapis.com/envoy.extensions.filters.http.ext_authz.v3.ExtAuthzPerRoute
                              disabled: true
                        - match: { prefix: / }
                          route: { cluster: origin }
                http_filters:
                  - name: envoy.filters.http.ext_authz
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ext_authz.v3.ExtAuthz
                      transport_api_version: V3
                      # Every header goes to the check: method overrides, signatures and `when` rules read them.
                      allowed_headers:
                        patterns: [{ safe_regex: { regex: "[^:].*" } }]
                      http_service:
                        server_uri: { uri: "http://127.0.0.1:8080", cluster: metegate, timeout: 60s }
                        path_prefix: /.metegate/check
                        authorization_response:
                          allowed_upstream_headers:
                            patterns:
                              - safe_regex: { regex: metegate-(contract|workload|subject|purpose) }
                          allowed_client_headers_on_success:
                            patterns: [{ prefix: ratelimit }, { exact: cache-control }]
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
  clusters:
    - name: metegate
      load_assignment:
        cluster_name: metegate
        endpoints:
          - lb_endpoints:
              - endpoint: { address: { socket_address: { address: 127.0.0.1, port_value: 8080 } } }
    - name: origin
      load_assignment:
        cluster_name: origin
        endpoints:
          - lb_endpoints:
              - endpoint: { address: { socket_address: { address: 127.0.0.1, port_value: 3000 } } }
