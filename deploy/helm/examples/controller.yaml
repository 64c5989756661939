# A gateway with the cloud controller behind it. First: sluice-controller crds | kubectl apply -f -
image: {repository: registry.example/sluice}
tls:
  certManager: {enabled: true}
controller:
  enabled: true
  # The default has the chart install them, which would make the rendered manifest mostly schemas.
  crds: false
