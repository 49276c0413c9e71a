# The chart's defaults, but with every cloud endpoint a stand-in on the test's side of the link, and with the taint.
imdsEndpoint: http://10.77.0.1:1338
extraEnv:
  - {name: AWS_ENDPOINT_URL, value: "http://10.77.0.1:4566"}
  - {name: AWS_EC2_METADATA_SERVICE_ENDPOINT, value: "http://10.77.0.1:1338"}
  - {name: AWS_ACCESS_KEY_ID, value: lab}
  - {name: AWS_SECRET_ACCESS_KEY, value: lab-secret}
image:
  pullPolicy: Never
drain:
  # The agent starts only if the image knows this time zone.
  window: Mon-Fri 09:00-17:00 Europe/Berlin
lifespan:
  # Without webhook.enabled, the default mode sets no taint.
  mode: prefer
  # More than the machine has left, so that enforce gives it NoSchedule.
  maxRequest: 11d
webhook:
  # Each pod is slow to start under emulation.
  replicas: 1
