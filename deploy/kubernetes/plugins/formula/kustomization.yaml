resources: [../../estimator]
namePrefix: formula-
labels: [{pairs: {plugin: formula}, includeSelectors: true}]
