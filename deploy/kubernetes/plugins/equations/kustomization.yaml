resources: [../../estimator]
namePrefix: equations-
labels: [{pairs: {plugin: equations}, includeSelectors: true}]
