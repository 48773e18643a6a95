resources: [../../estimator]
namePrefix: ann-gfr-
labels: [{pairs: {plugin: ann-gfr}, includeSelectors: true}]
