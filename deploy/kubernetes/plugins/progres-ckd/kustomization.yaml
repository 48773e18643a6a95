resources: [../../estimator]
namePrefix: progres-ckd-
labels: [{pairs: {plugin: progres-ckd}, includeSelectors: true}]
