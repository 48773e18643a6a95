resources: [../../estimator]
namePrefix: phosphate-
labels: [{pairs: {plugin: phosphate}, includeSelectors: true}]
