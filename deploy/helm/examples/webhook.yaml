# RequestRules on the writes of clients that go straight to the API server. It needs cert-manager.
image: {repository: registry.example/sluice}
mode: webhook
tls: {certManager: {enabled: true}}
