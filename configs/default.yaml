# From scratch on your own images: zoo train --config default --data DIR
# Every config starts from this one, so it is also the list of all keys.

seed: 0
device: auto              # auto, cpu, mps, cuda or cuda:N
precision: auto           # auto, fp32, bf16 or fp16, for training; evaluation is float32

model:
  name: null              # `zoo list` shows the models; null is shufflenet_v2, or the pretrained weights' model
  pretrained: null        # weights to start from: a file, a run directory, a checkpoint name or a URL
  freeze: 0               # with pretrained weights: 1 freezes the stem, 2 and 3 the first stages too, 4 all but the head
  width: null             # null keeps an option's default, or the pretrained weights' value
  groups: null
  shuffle: null           # ShuffleNet v1: false is the paper's ablation
  shortcut_first: null    # ShuffleNet v1: the order of a stride-2 unit's concatenation
  stem_stride: null       # 4 as published; 2 or 1 downsample less, for small images

data:
  root: null              # a directory, a label file, a Parquet file or a dataset's name; --data sets it
  classes: null           # the names of integer labels in id order: a list, a file or a directory of class directories
  group_column: null      # a label file's or Parquet file's column, such as a patient id, whose rows stay in one split
  bit_depth: null         # the bits in use in 16-bit files that do not state it, such as 10 or 12
  image_size: 128         # for this key and the next three, null is the value of the pretrained weights
  resize_mode: crop       # crop, pad or stretch: how an image becomes square
  crop_fraction: 0.875    # in crop mode, the fraction of the short side that is kept at test time
  interpolation: bilinear # or bicubic
  val_fraction: 0.2       # held out from each class when the data has no val split
  split_seed: 0
  balanced: false         # sample every class equally often
  cache: null             # decode the training images once; null does so if they fit in memory
  cache_side: null        # the short side of cached images; null is twice image_size up to 256, and at least 8/7 of it
  workers: null           # loader processes; null chooses by device and cores

augment:
  min_crop_area: 0.35     # random crops keep at least this fraction of the image; 1 disables them
  flip: true              # left-right; disable for text and other mirror-sensitive classes
  color_jitter: 0         # strength of brightness, contrast and saturation changes
  lighting: 0             # standard deviation of AlexNet's PCA lighting noise
  trivial_augment: false
  erasing: 0              # probability per image
  mixup: 0                # alpha; with cutmix too, each batch gets one of them
  cutmix: 0               # alpha
  repeats: 1              # copies of each image in a batch, each augmented independently; an epoch keeps its length

train:
  epochs: 30
  batch_size: null        # images per optimizer step, over all processes; null is 64, or 128 from 10,000 images
  accumulation: 1         # split a batch into at least this many micro-batches, over all processes, to save memory
  label_smoothing: 0.1
  image_size: null        # train at this size and evaluate at data.image_size; null uses that for both
  start_scale: 0.5        # images start at this fraction of their size and grow; 1 disables that
  smallest_size: 64       # the minimum starting size; smaller images save little time
  grow_until: 0.75        # the fraction of the run after which they have their full size
  ema_decay: 0            # above 0, the saved weights are a moving average
  bn_images: 512          # images that re-estimate BatchNorm before each evaluation; 0 disables that
  eval_every: 5           # epochs; the last one is always evaluated
  patience: null          # stop after this many epochs without a better score
  save_minutes: 5         # the state is saved at least this often, and after each epoch
  fused: null             # the Triton kernels; null uses them on CUDA in long runs, if a check finds them correct and faster
  compile: null           # torch.compile, without the fused kernels; null uses it on CUDA in long runs

optim:
  name: muon              # muon, adamw or sgd
  lr: null                # null is the optimizer's default learning rate, scaled to the batch size
  lr_batch_size: null     # the base batch size of optim.lr; null leaves optim.lr unscaled
  weight_decay: null      # null is the optimizer's default; never on BatchNorm or biases
  decay_depthwise: true   # false exempts depthwise and channel-wise kernels, CCL included, from weight decay
  momentum: 0.9           # AdamW's first beta
  nesterov: false         # SGD only
  schedule: linear        # linear or cosine down to 0, or step
  warmup_epochs: 1        # at most a quarter of the run
  milestones: []          # step schedule: the epochs after which the learning rate is divided by 10

distil:
  teacher: null           # weights, or a timm model such as resnet18.a1_in1k
  weight: 0.9             # the fraction of the loss that comes from the teacher; the labels give the rest
  temperature: 2
  image_size: null        # the teacher's; null is its own, but at most 5/4 of the student's if it has to be adapted
  adapt_epochs: 3         # a teacher that lacks the data's classes is first fine-tuned on the train split
  adapt_lr: 0.002         # with AdamW, at this learning rate for a batch of 64
