# What `envsmith lock` chooses when the request leaves it open.
python: 3.11
cuda-major: 12  # More installed drivers run it than run 13.
glibc: 2.36     # Debian 12's, as in the default base.
gcc: 12         # The same.

# The default stack beside torch. The lower bounds only stop the resolver from escaping a conflict
# into a release too old to fine-tune with; naming a package with --with lifts its bound.
optional-packages:
  - triton
  - flash-attn>=2
  - deepspeed>=0.9
  - bitsandbytes>=0.39
  - transformers>=4.31
  - peft>=0.4
  - accelerate>=0.21

# Older releases declare so little that a resolver would take one beside anything at all.
lower-bounds: [torchvision>=0.14, torchaudio>=0.13, xformers>=0.0.16, transformers>=4]

# So that `pip` inside the environment means the environment's own.
tools: [pip]
