# A first model in under a minute on two cores, for a sparse log of a few hundred thousand events.
model:
  dim: 128
  layers: 1
  dropout: 0.3
  temperature: 0.1
  item_bias: false
loss:
  negatives: 512
train:
  epochs: 10
  lr: 0.005
  weight_decay: 0
  average_epochs: 1
eval:
  protocols: [sampled100]
  every_epochs: 5
