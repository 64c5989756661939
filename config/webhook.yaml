# Has the API server call `sluice serve --webhook-listen`, for RequestRules with enforcedAt: Webhook.
# Set the URL, and caBundle to the base64 of the CA behind the gateway's serving certificate. For a self-signed one:
#   openssl base64 -A -in ~/.local/state/sluice/ca.crt
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: sluice
webhooks:
  - name: requestrules.sluice.dev
    clientConfig:
      url: https://127.0.0.1:8444/admit
      caBundle: ""
    admissionReviewVersions: [v1]
    # A gateway that is down or slow must not take the cluster's writes with it.
    failurePolicy: Ignore
    timeoutSeconds: 2
    # A rateLimit spends a token, but not on a dry run.
    sideEffects: NoneOnDryRun
    # Each call adds a round trip to a write, so narrow this to the resources that your rules name.
    rules:
      - {operations: [CREATE, UPDATE, DELETE], apiGroups: ["*"], apiVersions: ["*"], resources: ["*/*"]}
    # The webhook always allows these, and they are too frequent to ask about.
    matchConditions:
      - name: not-leases-or-reviews
        expression: "!(request.resource.group in ['coordination.k8s.io', 'authentication.k8s.io', 'authorization.k8s.io'])"
