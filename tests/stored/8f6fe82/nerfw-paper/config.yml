!!python/object:nerfw_ns.engine.config.NerfwTrainerConfig
_target: !!python/name:nerfw_ns.engine.trainer.NerfwTrainer ''
cuda_graphs: true
data: null
experiment_name: scene
format_version: 2
gradient_accumulation_steps: {}
load_checkpoint: null
load_config: null
load_dir: null
load_scheduler: true
load_step: null
log_gradients: false
logging: !!python/object:nerfstudio.configs.base_config.LoggingConfig
  local_writer: !!python/object:nerfstudio.configs.base_config.LocalWriterConfig
    _target: !!python/name:nerfstudio.utils.writer.LocalWriter ''
    enable: false
    max_log_size: 10
    stats_to_track: !!python/tuple
    - !!python/object/apply:nerfstudio.utils.writer.EventName
      - Train Iter (time)
    - !!python/object/apply:nerfstudio.utils.writer.EventName
      - Train Rays / Sec
    - !!python/object/apply:nerfstudio.utils.writer.EventName
      - Test PSNR
    - !!python/object/apply:nerfstudio.utils.writer.EventName
      - Vis Rays / Sec
    - !!python/object/apply:nerfstudio.utils.writer.EventName
      - Test Rays / Sec
    - !!python/object/apply:nerfstudio.utils.writer.EventName
      - ETA (time)
  max_buffer_size: 20
  profiler: none
  relative_log_dir: !!python/object/apply:pathlib.PosixPath []
  steps_per_log: 50
machine: !!python/object:nerfstudio.configs.base_config.MachineConfig
  device_type: cpu
  dist_url: auto
  machine_rank: 0
  num_devices: 1
  num_machines: 1
  seed: 42
max_minutes: null
max_num_iterations: 100
method_name: nerfw-paper
minutes_per_eval_image: null
minutes_per_save: null
mixed_precision: false
optimizers:
  networks:
    optimizer: !!python/object:nerfw_ns.engine.schedule.FusedAdamConfig
      _target: !!python/name:torch.optim.adam.Adam ''
      betas: !!python/tuple
      - 0.9
      - 0.999
      eps: 1.0e-08
      lr: 0.005
      max_norm: null
      soap: false
      touched_only: false
      weight_decay: 0
    scheduler: !!python/object:nerfw_ns.engine.schedule.Schedule
      final: 0.0
      shape: cosine
      warmup_steps: 0
output_dir: !!python/object/apply:pathlib.PosixPath
- /
- data
- outputs
pipeline: !!python/object:nerfw_ns.engine.pipeline.NerfwPipelineConfig
  _target: !!python/name:nerfw_ns.engine.pipeline.NerfwPipeline ''
  datamanager: !!python/object:nerfw_ns.data.datamanager.NerfwDataManagerConfig
    _target: !!python/name:nerfw_ns.data.datamanager.NerfwDataManager ''
    camera_optimizer: null
    camera_res_scale_factor: 1.0
    collate_fn: !!python/name:nerfstudio.data.utils.nerfstudio_collate.nerfstudio_collate ''
    data: &id001 !!python/object/apply:pathlib.PosixPath
    - /
    - data
    - scene
    dataparser: !!python/object:nerfw_ns.dataparsers.wild.NerfwDataParserConfig
      _target: !!python/name:nerfw_ns.dataparsers.wild.NerfwDataParser ''
      data: *id001
      downscale_factor: null
      masks: auto
      max_side: 400
      skip_missing: false
      split_file: null
      train_every: 1
      validation_every: 0
    eval_image_indices: !!python/tuple
    - 0
    eval_num_images_to_sample_from: -1
    eval_num_rays_per_batch: 1024
    eval_num_times_to_repeat_images: -1
    images_on_gpu: false
    masks_on_gpu: false
    opened_checkpoint: null
    opened_run: null
    patch_size: 1
    pixel_candidates: 1
    pixel_sampler: !!python/object:nerfstudio.data.pixel_samplers.PixelSamplerConfig
      _target: !!python/name:nerfstudio.data.pixel_samplers.PixelSampler ''
      fisheye_crop_radius: null
      ignore_mask: false
      is_equirectangular: false
      keep_full_image: false
      max_num_iterations: 100
      num_rays_per_batch: 4096
      rejection_sample_mask: true
    resumed_run: null
    sparse_share: 0.0
    train_num_images_to_sample_from: -1
    train_num_rays_per_batch: 256
    train_num_times_to_repeat_images: -1
  model: !!python/object:nerfw_ns.models.paper.PaperModelConfig
    _target: !!python/name:nerfw_ns.models.paper.PaperModel ''
    appearance_size: 4
    backend: torch
    beta_min: 0.03
    collider_params:
      far_plane: 6.0
      near_plane: 2.0
    colour_layers: 1
    direction_frequencies: 1
    enable_collider: false
    eval_num_rays_per_chunk: 512
    head_width: 8
    look_prior: 0.01
    loss_coefficients:
      rgb_loss_coarse: 1.0
      rgb_loss_fine: 1.0
    lpips_net: alex
    near_share: 0.5
    num_coarse_samples: 6
    num_fine_samples: 6
    position_frequencies: 3
    prompt: null
    transient_layers: 1
    transient_size: 2
    transient_weight: 0.01
    trunk_layers: 2
    trunk_width: 8
    use_appearance: true
    use_transient: true
posed_from: null
project_name: nerfstudio-project
prompt: null
relative_model_dir: !!python/object/apply:pathlib.PosixPath
- nerfstudio_models
save_only_latest_checkpoint: true
sized_for_steps: null
start_paused: false
steps_per_eval_all_images: 0
steps_per_eval_batch: 0
steps_per_eval_image: 2000
steps_per_save: 2000
timestamp: b
use_grad_scaler: false
viewer: !!python/object:nerfstudio.configs.base_config.ViewerConfig
  camera_frustum_scale: 0.1
  default_composite_depth: true
  image_format: jpeg
  jpeg_quality: 75
  make_share_url: false
  max_num_display_images: 128
  num_rays_per_chunk: 32768
  quit_on_train_completion: false
  relative_log_filename: viewer_log_filename.txt
  websocket_host: 127.0.0.1
  websocket_port: null
  websocket_port_default: 7007
vis: tensorboard
