# For Pods that opt in, on any cluster. The Secret sluice-tls holds the serving certificate.
image: {repository: registry.example/sluice}
flowControl: observe
