# tallyard apply examples/policy.yaml
pool: default
settings:
  grace_ms: 60000
  oversubscription:
    estimator: usage
    cpu_pressure: 0.85
roles:
  research:
    weight: 2
    guarantee:
      alibabacloud.com/ppu: 32
  research/vision:
    limit:
      alibabacloud.com/ppu: 16
      memory: 2Ti
  serving:
    guarantee:
      alibabacloud.com/ppu: 16
      cpu: 128
