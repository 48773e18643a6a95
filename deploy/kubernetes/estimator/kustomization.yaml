resources: [estimator.yaml]
