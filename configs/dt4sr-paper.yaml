# DT4SR with the settings of its authors' run on Amazon Beauty (Fan et al., 2021).
model:
  name: dt4sr
  dim: 32
  layers: 1
  heads: 2
  max_len: 50
  dropout: 0.5
  temperature: 0
  item_bias: false
loss:
  name: bpr  # with its default of one negative per position
  l2: 0
train:
  epochs: 400
  patience: 50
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
  protocols: [sampled1000, sampled100, full]
  metric: mrr
