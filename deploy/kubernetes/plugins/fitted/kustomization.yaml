resources: [../../estimator]
namePrefix: fitted-
labels: [{pairs: {plugin: fitted}, includeSelectors: true}]
