# SASRec as Kang and McAuley (2018) trained it on MovieLens-1M, whose histories are long.
model:
  name: sasrec
  dim: 50
  layers: 2
  heads: 1
  max_len: 200
  dropout: 0.2
  temperature: 0
  item_bias: false
loss:
  name: bce  # with its default of one negative per position
train:
  epochs: 400  # the paper stops near 200, where validation still rises
  patience: 0  # it rises so slowly that noise would stop it early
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
