resources: [../../estimator]
namePrefix: pk-rrf-
labels: [{pairs: {plugin: pk-rrf}, includeSelectors: true}]
