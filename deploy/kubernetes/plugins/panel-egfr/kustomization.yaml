resources: [../../estimator]
namePrefix: panel-egfr-
labels: [{pairs: {plugin: panel-egfr}, includeSelectors: true}]
