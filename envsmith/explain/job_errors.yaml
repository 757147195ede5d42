# The causes of a job's last error, where no message of causes.yaml or symptoms.yaml explains it.
# Patterns are written as in causes.yaml.

# Kinds of code, as patterns for a frame's PATH:FUNCTION.
places:
  installed: ['(site|dist)-packages/']
  unpickling: ['serialization\.py|pickle']
  deepspeed: ['/deepspeed/']
  peft: ['/peft/']
  generation-client: ['(vllm|sglang|rollout)\w*_client\.py']
  model-table: ['/models/auto/configuration_auto\.py']
  trainer: ['trainer\.py:__init__$']
  sampler: ['torch/utils/data/sampler\.py']
  # Was written against another package's insides: a patch, or a model's own code.
  patch:
    - '-packages/(unsloth\w*|liger_kernel/transformers)/|unsloth_compiled_cache/|/monkey_?patch'
    - 'transformers_modules/'
  # Computes on a batch.
  step: [':\w*(forward|backward|loss|step)\w*$|-packages/(torch|numpy|triton)/']
  # Finds a data set by its name and split, and reads no row.
  dataset-lookup: ['/datasets/(load|data_files|arrow_reader|splits|naming)\.py', ':_create_builder_config$']
  # Reads, maps, templates or collates rows.
  data:
    - '-packages/datasets/'
    - 'torch/utils/data/_utils/(fetch|collate)\.py|collat\w*(\.py|$)'
    - ':\w*(apply_chat_template|render_jinja_template|prepare_(non_packed_|packed_)?data(set|loader))$'
    - '/(llamafactory|swift|axolotl|trl|openrlhf|verl|torchtune)/(\w+/)*(data|datasets?|template|prompt_strategies)/'
    - '/(trl|llamafactory|axolotl|swift)/\S*:\w*tokenize(_\w+)?$'
    - '/(trl|unsloth\w*)/(data_utils|dataset_utils|chat_templates)\.py|/axolotl/(datasets|prompt_tokenizers)\.py'
  # Does nothing but parse and validate settings.
  validation:
    - '/(transformers|trl|peft|accelerate|deepspeed|llamafactory|swift|axolotl|unsloth\w*|vllm|verl|openrlhf|torchtune)/(\w+/)*(hparams/|arguments?/|schemas/|(\w+_)?(args|argparser|arguments|config|dataclasses)\.py)'
    - '/(transformers|trl|accelerate|deepspeed|llamafactory|swift|axolotl|unsloth\w*)/\S*:\w*((validate|verify|check)\w*_(args|config|command|settings)|sanity_check|parse_args)$'
    - '/argparse\.py'
  # A trainer's own code, and the code of other libraries that puts a job together.
  setup:
    - '/(trl|peft|llamafactory|llmtuner|swift|axolotl|unsloth\w*|verl|openrlhf|torchtune|xtuner)/\S+\.py'
    - '/(accelerate|deepspeed|vllm|lightning|pytorch_lightning)/\S*:_*(init__|post_init|(validate|verify|check|refuse|prepare|setup|configure|init|patch|create|build|load_(model|adapter|tokenizer))\w*|from_pretrained|get_(peft_model|template\w*)|\w+_launcher|launch_command)'
    - '/transformers/(trainer\w*\.py|optimization\.py|quantizers/|integrations/(deepspeed|fsdp))'
    - '/transformers/modeling_utils\.py:\w*(from_pretrained|attn|dispatch|gradient_checkpointing_enable|to|cuda|half|float)$'
    - '/torch/distributed/fsdp/_(init_utils|flat_param)\.py|Unsloth\w+Trainer\.py:__init__'

# The first rule that fits decides. With no cause, nothing is claimed.
#
#   name        the error's class, or `usage` or `no-program` (see tracebacks.py)
#   words       found in its message, in any case
#   unless      not found in its message
#   at          the place of the innermost frame
#   within      the place of any frame
#   outside     not the place of the innermost frame
#   or-cut      the words are enough for a guess if the log leaves the place out
#   shows       a test of its frames and words in boundary.py or imports.py, which also decides what is proven
#   deliberate  a `raise` or an `assert` made it, or the log quotes no code and so proves nothing
#   proves      the cause is certain, and not only the likeliest
rules:
  # torch 2.6 changed the default, which older code does not expect.
  - {cause: package-api-mismatch, name: UnpicklingError, words: weights only load failed}
  # A path, a login or the machine is at fault.
  - words: 'no such file|no space left|permission denied|gated repo|pickle|checkpoint.*(not found|missing)|valid checkpoint'
  - words: '\b(requires|only be used on|needs?|no|only supported on) (an? )?(GPU|CUDA)s?\b'

  # DeepSpeed looks for MPI when no launcher has set the ranks.
  - {cause: launcher-mismatch, words: mpi4py, within: deepspeed}
  - {cause: launcher-mismatch, name: usage, words: 'unrecognized arguments: --local.rank\S*( \d+)?$', proves: true}
  - {cause: launcher-mismatch, name: KeyError, words: "^'(LOCAL_RANK|RANK|WORLD_SIZE|MASTER_ADDR)'", proves: true}
  - {cause: settings-conflict, name: usage, proves: true}

  # --- The environment

  - {name: ModuleNotFoundError, at: unpickling}
  - {cause: name-shadowed, shows: shadowing}
  - {cause: python-version-unsupported, shows: other-python}
  - cause: python-version-unsupported
    words: "for \\|: '(type|types\\.GenericAlias|_\\w+Alias)' and|'(type|ABCMeta)' object is not subscriptable|mutable default .* use default_factory"
  - {cause: python-version-unsupported, words: 'python 3\.\d+\+? (is )?not (yet )?supported|(not supported on|requires|only supports) python (version )?(>=? )?3\.\d', proves: true}
  - {cause: python-version-unsupported, name: SyntaxError, at: installed, outside: patch}

  - {cause: package-api-mismatch, shows: boundary}
  - {cause: package-api-mismatch, name: '\w*VersionConflict', proves: true}
  - {name: ModuleNotFoundError, words: "No module named '\\w+\\."}
  - {cause: package-missing, name: ModuleNotFoundError, words: No module named, at: installed, proves: true}
  # It may be a module of the user's own that is not on the path.
  - {cause: package-missing, name: ModuleNotFoundError|no-program, words: 'No module named'}
  - {cause: package-missing, name: no-program, words: '\b(torchrun|accelerate|deepspeed|trl|swift|axolotl|llamafactory-cli|tune): '}
  - {cause: package-missing, name: PackageNotFoundError|DistributionNotFound, proves: true}

  - {cause: model-needs-newer-library, name: KeyError, at: model-table}
  - {cause: model-needs-newer-library, name: KeyError, at: model-table, or-cut: true, words: "^'(llama|qwen|gemma|mistral|mixtral|phi|glm|deepseek)\\w*'$"}
  - cause: model-needs-newer-library
    words: 'not supported yet in `?transformers|transformers version of \S+ does not support|model requires transformers|only works on transformers|unrecognized (processing class|(image|video) processor)|model architectures? .* not supported|unknown quantization type'

  # A library's own test of versions.
  - cause: package-api-mismatch
    at: installed
    or-cut: true
    words: '\b(please (upgrade|update)|upgrade (with|it|to)|downgrade|needs a newer|is (outdated|too (old|new))|incompatible version|version (mismatch|is too low|\S+ or (higher|later|newer))|(found|installed) version|(is|are) no longer supported|(was|has been) removed|was a deprecated)\b|install --upgrade|is used but incompatible|>= [\d.]+,? (but )?(got|found)'
    unless: 'model file|data(set)? (file|format)|your config'
  - {cause: package-api-mismatch, deliberate: true, at: installed, or-cut: true, words: '(requires|only works on|needs) `?[\w-]+`? (version )?>= \d[^`]*$', name: '(Value|Runtime|Assertion)Error'}
  # One library registers, generates or stores what another release has since made its own way.
  - {cause: package-api-mismatch, words: 'is already used by a Transformers|descriptors cannot (not )?be created directly|feature type \S+ not found'}
  - {cause: package-missing, name: ImportError|ModuleNotFoundError, words: "(not|n't) (seem to )?(be )?(installed|found in your environment)", proves: true}
  - {cause: package-missing, name: ImportError, deliberate: true, words: 'is (not available|required)'}
  - {cause: package-missing, deliberate: true, words: 'pip3? install|\bplease install\b|\b(not|to be|must be|you have \S+) installed\b'}

  # --- The job

  - {cause: rollout-server-unreachable, name: '\w*(Connect|Timeout)\w*', within: generation-client, proves: true}
  - {cause: rollout-server-unreachable, words: "(vllm|sglang|rollout|generation) server.*((can't|cannot|not) be reached|not reachable|unreachable)", proves: true}

  - cause: lora-targets
    at: peft
    or-cut: true
    words: 'target.(modules?|parameters?)\b.*(not found|not supported|were matched)|specify `?target_|no modules were targeted|^target module \w+\('
    proves: true

  - {cause: launcher-mismatch, words: 'process group has not been initialized|rendezvous: environment variable \w+ expected', proves: true}
  - {cause: launcher-mismatch, words: 'launch .*(torchrun|accelerate launch)|TORCHRUN=1|only works in distributed|in any distributed mode', deliberate: true, at: validation, proves: true}
  - cause: launcher-mismatch
    deliberate: true
    words: '\b(launch|start|run|use|using)\w*\b.*(torchrun|accelerate launch|distributed launcher)|only works in distributed|in any distributed mode|nn\.DataParallel'
  - {cause: launcher-mismatch, words: 'invalid device ordinal|loaded in .* precision on (a different|multiple) device|not compatible with `?device_map'}

  - cause: sizes-not-divisible
    deliberate: true
    words: '(batch|generations|heads|processes|world.size|ranks|layers|experts|parallel).*(divisible|multiple of|must divide)|(divisible|multiple of|must divide).*(batch|generations|heads|processes|world.size|ranks|parallel)|train_batch_size is not equal to'
    proves: true
  - {cause: sizes-not-divisible, name: AssertionError, at: installed, or-cut: true, words: 'divisible|equal chunk'}

  - {cause: labels-all-masked, words: 'no (assistant|trainable) tokens|could not find response key'}
  - {cause: dataset-too-small, at: sampler, or-cut: true, words: 'num_samples=0', proves: true}
  # The first row was asked for.
  - {cause: dataset-too-small, name: StopIteration, at: data}
  - {cause: dataset-too-small, name: StopIteration, at: trainer}
  - cause: dataset-too-small
    words: '\b(data(set|loader)?|train set|split)\b.{0,40}\b(is empty|be empty|too small|no (samples|rows|examples|data))|(enough|sufficient) (samples|examples|rows|data)\b|out of bounds for size 0|not a single sample|Please pass `features` or at least one example'

  # The tokenizer's settings, though they show only when a row is processed.
  - {cause: settings-conflict, deliberate: true, words: '(not have|configured with) a (padding|mask) token|no padding token is defined|chat_template is not set|(undefined|unknown) dataset|template \S+ does not exist'}
  - {cause: settings-conflict, name: ValueError, deliberate: true, at: dataset-lookup}
  - {cause: dataset-format, name: 'Arrow(Invalid|TypeError)|CastError|DatasetGenerationCastError|JSONDecodeError|ParserError|UnicodeDecodeError', within: data, proves: true}
  - {cause: settings-conflict, name: ValidationError, words: 'validation errors? for \w*(Config|Arg)', proves: true}
  - {cause: settings-conflict, name: ConfigAttributeError|ConfigKeyError|ConfigCompositionException|MissingMandatoryValue|ZeRORuntimeException}
  - {cause: settings-conflict, name: &refusals '(Value|Assertion|NotImplemented|Runtime|Type|Argument\w*|DeepSpeedConfig)Error|Exception', deliberate: true, at: validation, proves: true}
  - {cause: settings-conflict, deliberate: true, at: data, words: "(not|n't) support|only supports|requires \\w+=", unless: 'type|format|role|column|message'}
  # The model's files, or the network, are at fault.
  - {within: data, words: 'processor was not found|connect|timed out'}
  # The code that handles the rows may be at fault instead.
  - {cause: dataset-format, name: '(Key|Value|Type|Index|Attribute|Assertion|Template|Undefined)Error', within: data}
  - {cause: dataset-format, name: RuntimeError, within: data, words: 'equal size|samples|format|column|infer dtype|not resizable'}
  - {cause: dataset-format, name: 'Arrow(Invalid|TypeError)|CastError|DatasetGenerationCastError|TemplateError'}
  - {cause: dataset-format, name: DatasetGenerationError}
  - cause: dataset-format
    words: '\bcolumns?\b.*\bdataset|\bdataset\b.*\bcolumns?\b|did not return a loss|specify (exactly one of|either) (decoder_)?input_ids|image (features and image )?tokens.* do not match'
  - cause: dataset-format
    within: data
    or-cut: true
    name: *refusals
    words: "\\b(roles?|conversations?|columns?|data(set)? format|number of (images|videos|audios)|list of encodings|at entry \\d|cast array)\\b|features (can't|have)|unable to create tensor"

  - {cause: settings-conflict, words: 'is not a valid \w+, please select one of', proves: true}
  # fp16 training of weights that are themselves fp16, and FSDP over weights of two types.
  - {cause: settings-conflict, words: 'attempting to unscale FP16|must flatten tensors with uniform'}
  - cause: settings-conflict
    name: *refusals
    deliberate: true
    at: setup
    outside: step
    unless: &faults '\b(bug|report|issue|went wrong|nans?|failed|internal|unexpected|never|not initialized)\b'
    words: "\\b(support(s|ed)?|unsupported|(in)?compatible|requires?|required|must|cannot|can't|can not|only|please|should|needs?|invalid|unknown|mismatch|exclusive|not implemented|does not work|you)\\b"
  - {cause: settings-conflict, name: *refusals, deliberate: true, at: setup, words: '^(unknown|unsupported) \w+ (type|mode|level)'}

  - {cause: settings-conflict, name: ValueError, deliberate: true, at: trainer, within: installed, unless: 'unpack'}

  # What a patch reads or rewrites has moved.
  - {cause: package-api-mismatch, at: patch, name: KeyError|NameError|SyntaxError|AttributeError, unless: "invalid syntax|'(NoneType|str|int|float|bool|list|dict|Tensor)' object"}
  - {cause: package-api-mismatch, at: patch, words: values to unpack}

  # Any other refusal must name a setting or address the user, and say nothing of tensors or files.
  - {words: 'shape|tensor|dimension|state.dict|checkpoint\b|weights|\bfiles?\b|path|repo.id|needs to implement|input_ids|_values|_mask|config\.json'}
  - {words: *faults}
  - cause: settings-conflict
    name: ValueError|NotImplementedError|AssertionError
    deliberate: true
    outside: step
    words: '(\w_\w|--\w).*(not supported|only supported|(in|not )compatible|(must|should|has to|cannot) be|requires)|(not supported|only supported|(in|not )compatible|(must|should|has to|cannot) be|requires).*(\w_\w|--\w)'
  - cause: settings-conflict
    name: ValueError|NotImplementedError|AssertionError
    deliberate: true
    at: installed
    or-cut: true
    outside: step
    words: "\\b(please (\\w+ly )?(set|pass|specify|provide|use|correct|disable|enable|choose)|you (cannot|can't|passed|are attempting|(must|need to|have to) (set|pass|specify))|does not support|(arguments|keys) are not used)\\b"
