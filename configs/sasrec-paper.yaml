# SASRec as Kang and McAuley (2018) trained it on sparse logs: Amazon Games, Amazon Beauty and Steam.
model:
  name: sasrec
  dim: 50
  layers: 2
  heads: 1
  max_len: 50
  dropout: 0.5
  temperature: 0
  item_bias: false
loss:
  name: bce  # with its default of one negative per position
train:
  epochs: 200
  patience: 40
  min_gain: 0
  batch_size: 128
  lr: 0.001
  table_lr_scale: 1
  beta2: 0.98
  windows: false
  weight_decay: 0
  average_epochs: 0
  refit: false
  fit_trends: false
  fit_repeats: false
eval:
  every_epochs: 1
  protocols: [sampled100, full]
  metric: ndcg@10
