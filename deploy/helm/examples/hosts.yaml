# What the cluster needs for the gateways of deploy/host.
hostUser: sluice-gateway
identity: {mode: frontProxy}
