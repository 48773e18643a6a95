resources: [../../estimator]
namePrefix: ckd-outcomes-
labels: [{pairs: {plugin: ckd-outcomes}, includeSelectors: true}]
