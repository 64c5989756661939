# Between the aggregator and an extension server. It needs cert-manager, and the Secret sluice-proxy.
image: {repository: registry.example/sluice}
mode: aggregated
identity: {proxySecretName: sluice-proxy}
tls: {certManager: {enabled: true}}
aggregated:
  upstream: https://widgets.widgets-system.svc:443
  apiServices:
    - {group: widgets.example.com, version: v1}
