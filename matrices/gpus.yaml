# GPU names. A name is matched without regard to case, punctuation, the maker's name, the memory size,
# the form factor or the profile of MIG or a virtual GPU, so `names` lists only what those rules
# would not find. A name that several chips share, such as RTX 6000 or TITAN X, is left out.
source:
  capabilities: developer.nvidia.com/cuda-gpus
  names: the README of NVIDIA/open-gpu-kernel-modules 595.45.04, and gpuhunt 0.1.34
  instances: rapidsai/deployment, skypilot 0.14.1 and gpuhunt 0.1.34
  not-confirmed: >-
    the capabilities of the cards before sm_75 but the P100 and V100, and of the A800, H800, H20 and
    T4G; the usual host machines; and the instances g5g, g7e, p4de, p5e, p5en, p6, a4x and ND H100 v5

# Every compute capability, with the first CUDA release that knows it where that is 11.8 or later.
# A driver older than that release's cannot run the GPU.
capabilities:
  3.7:
  5.0:
  5.2:
  6.0:
  6.1:
  7.0:
  7.5:
  8.0:
  8.6:
  8.9: 11.8
  9.0: 11.8
  10.0: 12.8
  10.3: 12.9
  11.0: 13.0
  12.0: 12.8
  12.1: 12.9

gpus:
  K80: {capability: 3.7}
  M40: {capability: 5.2}
  M60: {capability: 5.2}
  GTX TITAN X: {capability: 5.2}
  P100: {capability: 6.0}
  GP100: {capability: 6.0}
  P4: {capability: 6.1}
  P40: {capability: 6.1}
  Quadro P4000: {capability: 6.1, names: [P4000]}
  Quadro P5000: {capability: 6.1, names: [P5000]}
  Quadro P6000: {capability: 6.1, names: [P6000]}
  GTX 1050: {capability: 6.1}
  GTX 1060: {capability: 6.1}
  GTX 1070: {capability: 6.1}
  GTX 1080: {capability: 6.1}
  TITAN Xp: {capability: 6.1}
  TITAN V: {capability: 7.0}
  GV100: {capability: 7.0}
  V100:
    capability: 7.0
    names: [V100S, V100L, V100D, V100DX, V100X]
    instances: [p3.*, p3dn.*, Standard_NC*s_v3, Standard_ND*rs_v2]
  T4:
    capability: 7.5
    instances: [g4dn.*, Standard_NC*as_T4_v3]
  T4G:
    capability: 7.5
    machine: aarch64
    instances: [g5g.*]
  T400: {capability: 7.5}
  T600: {capability: 7.5}
  T1000: {capability: 7.5}
  T1200: {capability: 7.5}
  T2000: {capability: 7.5}
  GTX 1650: {capability: 7.5}
  GTX 1660: {capability: 7.5}
  RTX 2060: {capability: 7.5}
  RTX 2070: {capability: 7.5}
  RTX 2080: {capability: 7.5}
  RTX 2080 Ti: {capability: 7.5}
  TITAN RTX: {capability: 7.5}
  Quadro RTX 3000: {capability: 7.5}
  Quadro RTX 4000: {capability: 7.5}
  Quadro RTX 5000: {capability: 7.5}
  Quadro RTX 6000: {capability: 7.5}
  Quadro RTX 8000: {capability: 7.5, names: [RTX 8000]}
  A100:
    capability: 8.0
    names: [A100L, A100X, A100D, A100DX]
    instances: [p4d.*, p4de.*, a2-highgpu-*, a2-megagpu-*, a2-ultragpu-*, Standard_NC*ads_A100_v4, Standard_ND*asr_v4, Standard_ND*amsr_A100_v4]
  A800: {capability: 8.0}
  A30: {capability: 8.0}
  A2: {capability: 8.6}
  A16: {capability: 8.6}
  A10:
    capability: 8.6
    instances: [Standard_NV*ads_A10_v5]
  A10G:
    capability: 8.6
    instances: [g5.*]
  A40: {capability: 8.6}
  RTX A2000: {capability: 8.6}
  RTX A3000: {capability: 8.6}
  RTX A4000: {capability: 8.6}
  RTX A4500: {capability: 8.6}
  RTX A5000: {capability: 8.6}
  RTX A5500: {capability: 8.6}
  RTX A6000: {capability: 8.6}
  RTX 2050: {capability: 8.6}
  RTX 3050: {capability: 8.6}
  RTX 3060: {capability: 8.6}
  RTX 3070: {capability: 8.6}
  RTX 3080: {capability: 8.6}
  RTX 3090: {capability: 8.6}
  L4:
    capability: 8.9
    instances: [g6.*, gr6.*, g2-standard-*]
  L2: {capability: 8.9}
  L20: {capability: 8.9}
  L40: {capability: 8.9}
  L40S:
    capability: 8.9
    instances: [g6e.*]
  RTX 1000 Ada: {capability: 8.9}
  RTX 2000 Ada: {capability: 8.9}
  RTX 3000 Ada: {capability: 8.9}
  RTX 3500 Ada: {capability: 8.9}
  RTX 4000 Ada: {capability: 8.9, names: [RTX 4000 SFF Ada]}
  RTX 4500 Ada: {capability: 8.9}
  RTX 5000 Ada: {capability: 8.9}
  RTX 5880 Ada: {capability: 8.9}
  RTX 6000 Ada: {capability: 8.9, names: [Ada 6000]}
  RTX 4050: {capability: 8.9}
  RTX 4060: {capability: 8.9}
  RTX 4070: {capability: 8.9}
  RTX 4080: {capability: 8.9}
  RTX 4090: {capability: 8.9, names: [RTX 4090D]}
  H100:
    capability: 9.0
    names: [H100L, H100XM]
    instances: [p5.*, a3-highgpu-*, a3-megagpu-*, Standard_NC*ads_H100_v5, Standard_ND*isr_H100_v5]
  H800: {capability: 9.0}
  H200:
    capability: 9.0
    instances: [p5e.*, p5en.*, a3-ultragpu-*, Standard_ND*isr_H200_v5]
  H20: {capability: 9.0}
  GH200: {capability: 9.0, machine: aarch64, names: [Grace Hopper]}
  B200:
    capability: 10.0
    instances: [p6-b200.*, a4-highgpu-*]
  GB200:
    capability: 10.0
    machine: aarch64
    instances: [a4x-highgpu-*]
  B300:
    capability: 10.3
    instances: [p6-b300.*]
  GB300: {capability: 10.3, machine: aarch64}
  RTX 5050: {capability: 12.0}
  RTX 5060: {capability: 12.0}
  RTX 5070: {capability: 12.0}
  RTX 5080: {capability: 12.0}
  RTX 5090: {capability: 12.0, names: [RTX 5090D]}
  RTX PRO 1000: {capability: 12.0}
  RTX PRO 2000: {capability: 12.0}
  RTX PRO 3000: {capability: 12.0}
  RTX PRO 4000: {capability: 12.0}
  RTX PRO 4500: {capability: 12.0}
  RTX PRO 5000: {capability: 12.0}
  RTX PRO 6000:
    capability: 12.0
    names: [RTX 6000 PRO]
    instances: [g7e.*, g4-standard-*]
  GB10: {capability: 12.1, machine: aarch64, names: [DGX Spark, Spark]}
