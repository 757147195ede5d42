# The CUDA toolkits that extensions are compiled with. docs/compiling.md explains the choice.
source: Each toolkit's include/crt/host_config.h, and conda-forge's listing.

# From each release on, the newest gcc that nvcc takes.
newest-gcc: {11.1: 10, 11.4: 11, 12.0: 12, 12.4: 13, 12.8: 14, 13.0: 15}

# The parts alone do not pin each other, and a newer nvvm writes PTX that ptxas refuses.
pypi:
  13: cuda-toolkit[nvcc,nvvm,crt,cccl,cudart,curand]

# Neither source has an nvcc for CUDA 11.
system:
  11: 11.8

# A wheel must run on other processors than the one that compiled it.
portable-flags:
  x86_64: {-march=native: -march=haswell, -mtune=native: -mtune=generic}
  aarch64: {-march=native: -march=armv8.2-a, -mcpu=native: -march=armv8.2-a}

# The usual cost of a file that includes torch's headers.
cpp-file: {files: 1, seconds: 45, megabytes: 2000}
cuda-file: {files: 1, seconds: 120, megabytes: 3500}

# Written by scripts/toolkits.py: each file's size and sha256. 12.1 is not split into these parts.
conda-forge:
  x86_64:
    12.4:
      linux-64/cuda-nvcc-tools-12.4.131-hd3aeb46_1.conda: [23618278, cf9c9d2267bb13abc8fb2aa66f9e8a1f4ac2ac8ec32ac7c3f600364b97bb5713]
      linux-64/cuda-nvvm-tools-12.4.131-h59595ed_1.conda: [11726850, e02ef8d275b4a4498a9038c155cdf75f52bc4958d595f77cfc2596cfa81f5e5e]
      linux-64/cuda-crt-tools-12.4.131-ha770c72_1.conda: [26486, a9b025907701d8255322a0f99d8b6c74d1239290b9cf041cb41691aa5403d2d0]
      noarch/cuda-crt-dev_linux-64-12.4.131-ha770c72_1.conda: [88428, bf7444effc218208dafafc8b4360636fc3bdf5a16c9745e328728ed0d1cb6b1d]
      noarch/cuda-nvcc-dev_linux-64-12.4.131-ha770c72_1.conda: [11236598, c645daf86bf62b0197379b40630f3d6e32d41dda826dc743dc932bd33fca6ec4]
      noarch/cuda-cudart-dev_linux-64-12.4.127-h85509e4_2.conda: [358315, 49075eec8fed540bee60a63c0152e62ec1d2e85be00856bd85dc2de7f50a5675]
      noarch/cuda-cudart-static_linux-64-12.4.127-h85509e4_2.conda: [741558, 87ad697c56aa4cbc6aa955f337caf440e20f0abd0056d516e17d85dd2afbeed9]
      noarch/cuda-cccl_linux-64-12.4.127-ha770c72_2.conda: [1310030, b97bb30412c13bf0fd6211d75a35d69c882c482347962b1b55dcdbb959d13f1e]
      noarch/cuda-driver-dev_linux-64-12.4.127-h85509e4_2.conda: [35811, 78f2e2c767ff3e71c6cb38eb5055fd72b7fc1cf58ab16113272b45306992c9ae]
      linux-64/cuda-profiler-api-12.4.127-ha770c72_2.conda: [23002, 8b99dc4953041121b6ca41534cb580b89faf4d680ba8c7e30048d10cc11e6fec]
      linux-64/libcublas-dev-12.4.5.8-he02047a_2.conda: [89948, b9ba287dd793cd253b863a3da66e474f9d98457a58de2fcb1167c7db7493bcc7]
      linux-64/libcusparse-dev-12.3.1.170-he02047a_2.conda: [52083, 3981c30e198fc7e0b80dfd28894de856aa6395f500d1eba0aca5cd726037a771]
      linux-64/libcusolver-dev-11.6.1.9-he02047a_2.conda: [61230, 0987d895770cf68340469313740bbecb77a0e18a6307ae3877ad9849fa32760a]
      linux-64/libcurand-dev-10.3.5.147-he02047a_2.conda: [263511, cf537db09364d70a50a37229e583e945f894a33a76314d8562810089644b5202]
    12.6:
      linux-64/cuda-nvcc-tools-12.6.85-he02047a_0.conda: [24082529, 0f8cc474130f9654cacc6e5ff4b62b731da28019c5e28ca318a3e38a84e3b1a8]
      linux-64/cuda-nvvm-tools-12.6.85-he02047a_0.conda: [10880815, 5c7ab2b1367cefaa15a8d8880e9985ed2753a990765d047df23fa8ddb2ba9e7a]
      linux-64/cuda-crt-tools-12.6.85-ha770c72_0.conda: [27135, 83b6f3332a17bc891f2ecdc9b1424658009e37e14e888d0bd0458b6aa4db59a2]
      noarch/cuda-crt-dev_linux-64-12.6.85-ha770c72_0.conda: [88743, 2515c1bddde769ad8628411e08deb31a7eafe6ace9e46bea33a3a99fbb95aea0]
      noarch/cuda-nvcc-dev_linux-64-12.6.85-he91c749_0.conda: [11352789, 2f16919e10291d6c39a0d7969b3fe63ca9f7c7ede4798d6882cd74b38219468e]
      noarch/cuda-cudart-dev_linux-64-12.6.77-h3f2d84a_0.conda: [365370, 60847bd8c74b02ca17d68d742fe545db84a18bf808344eb99929f32f79bffcf9]
      noarch/cuda-cudart-static_linux-64-12.6.77-h3f2d84a_0.conda: [762328, aefed29499bdbe5d0c65ca44ef596929cf34cc3014f0ae225cdd45a0e66f2660]
      noarch/cuda-cccl_linux-64-12.6.77-ha770c72_0.conda: [1067930, 00a7de1d084896758dc2d24b1faf4bf59e596790b22a3a08bf163a810bbacde8]
      noarch/cuda-driver-dev_linux-64-12.6.77-h3f2d84a_0.conda: [35748, 0045dfd95c42eee2cf093d0a34bdecf2ecfcf155416adf3f11b01c9efd8c119c]
      linux-64/cuda-profiler-api-12.6.77-h7938cbb_0.conda: [22883, 068851d0cc11622f4cec5a4acbd593f494b98fba7dc494c75c03b0fdd8e349c3]
      linux-64/libcublas-dev-12.6.4.1-h5888daf_1.conda: [90305, 5a89870e71348d0aad329f74b3ab0c85fa884dde713b56ded83d937466d89dc9]
      linux-64/libcusparse-dev-12.5.4.2-h5888daf_0.conda: [51848, 9db5e524f101b005c0ada807df1109055285f564e78b19aad87e1db46cb13c9f]
      linux-64/libcusolver-dev-11.7.1.2-h5888daf_1.conda: [60389, def386ebad6cb61bae970887c83863be1064bfb9416b9a76efc0b6eabf35e08e]
      linux-64/libcurand-dev-10.3.7.77-h5888daf_0.conda: [268460, 409d598d56536bb23b944dff81508496835ff9f04858cc3c608ba3e34bffb3af]
    12.8:
      linux-64/cuda-nvcc-tools-12.8.93-he02047a_3.conda: [25644307, 0de99bd6972c805b5aeebcc7d1a9ffa1855accbe823daf3f6e12b27b14e6efca]
      linux-64/cuda-nvvm-tools-12.8.93-he02047a_3.conda: [24620959, 11ea6ad293b37d6cf0847ee337cc27c2939befb9b0275b54353083a2a3d44a56]
      linux-64/cuda-crt-tools-12.8.93-ha770c72_3.conda: [28081, 8d17500d74992372e3d4929c056ca16a89026ec6b9c9147fcc3c67c54d3a8cac]
      noarch/cuda-crt-dev_linux-64-12.8.93-ha770c72_3.conda: [93330, cc09a43373a0e0677051fc6821d797b89ed9d96119d95e342e94f704fc9a5338]
      noarch/cuda-nvcc-dev_linux-64-12.8.93-he91c749_3.conda: [13298256, 47bf6a1b54a06f1888ad81a0f0527ca778fa5c945e50ec687d7a452d5f56e2a3]
      noarch/cuda-cudart-dev_linux-64-12.8.90-h3f2d84a_1.conda: [385560, 04284c4e1f1bbc0625c24a806a4c2680de7b8b079d81cd7fe4f7bc1e1e1ddf66]
      noarch/cuda-cudart-static_linux-64-12.8.90-h3f2d84a_1.conda: [987272, 517dfb4b562c9dbdd3f05c35af7f0d0eaa40d204d4a1a373c674e93ed130227d]
      noarch/cuda-cccl_linux-64-12.8.90-ha770c72_1.conda: [1064204, 43b572b5d0c912b5be6c581846443ce24dfb7b6f6013365808cd88d11b8d4391]
      noarch/cuda-driver-dev_linux-64-12.8.90-h3f2d84a_1.conda: [36985, d5f86e98c79149e6ef8a5a0062a6757a1d17966af26c653ff11e8295ba27f76b]
      linux-64/cuda-profiler-api-12.8.90-h7938cbb_1.conda: [23418, b0c53d54a1c072b7fde87fdf6913477122b87d25a5b45da5d707c1dcbf742d64]
      linux-64/libcublas-dev-12.8.4.1-h9ab20c4_1.conda: [91388, bb745bef93a2a575ba127f7ca892febbf0e99e20b18bdf8e209351c4fe885d65]
      linux-64/libcusparse-dev-12.5.8.93-h5888daf_1.conda: [52819, 5cb875fa5ae065754fccde4b8fd3b7fc87158d6b84914866ea62d5606cddacfb]
      linux-64/libcusolver-dev-11.7.3.90-h9ab20c4_1.conda: [61032, 8cb85c63acd31ede63b30be3012eac4c2ec6112ce51edcbeea262bd5279a5369]
      linux-64/libcurand-dev-10.3.9.90-h9ab20c4_1.conda: [246729, 430e6de4038e4769e6eee6b18cfda02b40c9abebca917a9bbd874d4ffa57001e]
    12.9:
      linux-64/cuda-nvcc-tools-12.9.86-he02047a_2.conda: [27380012, 0e849be7b5e4832ca218ec2c48a9ba3a15a984f629e2e54f38a53f4f57220341]
      linux-64/cuda-nvvm-tools-12.9.86-h4bc722e_2.conda: [24246736, 45f5e881ed0d973132a5475a0b5c066db6e748ef3a831a14dba8374b252e0067]
      linux-64/cuda-crt-tools-12.9.86-ha770c72_2.conda: [29138, 2da9964591af14ba11b2379bed01d56e7185260ee0998d1a939add7fb752db45]
      noarch/cuda-crt-dev_linux-64-12.9.86-ha770c72_2.conda: [94239, e6257534c4b4b6b8a1192f84191c34906ab9968c92680fa09f639e7846a87304]
      noarch/cuda-nvcc-dev_linux-64-12.9.86-he91c749_2.conda: [28121, a1672a34439a72869de9e011e935d41b62fc8dfb1a2700e85ed8a7a129b79981]
      noarch/cuda-cudart-dev_linux-64-12.9.79-h3f2d84a_0.conda: [389140, ffe86ed0144315b276f18020d836c8ef05bf971054cf7c3eb167af92494080d5]
      noarch/cuda-cudart-static_linux-64-12.9.79-h3f2d84a_0.conda: [1148889, d435f8a19b59b52ce460ee3a6bfd877288a0d1d645119a6ba60f1c3627dc5032]
      noarch/cuda-cccl_linux-64-12.9.27-ha770c72_0.conda: [1150650, 2ee3b9564ca326226e5cda41d11b251482df8e7c757e333d28ec75213c75d126]
      noarch/cuda-driver-dev_linux-64-12.9.79-h3f2d84a_0.conda: [37714, a15574d966e73135a79d5e6570c87e13accdb44bd432449b5deea71644ad442c]
      linux-64/cuda-profiler-api-12.9.79-h7938cbb_1.conda: [23668, 4f679dfbf2bf2d17abb507f31b0176c0e3572337b5005b9e36179948a53988ac]
      linux-64/libcublas-dev-12.9.2.10-h676940d_0.conda: [94143, 3a68ef147c0a7fdd59286e49c4dd1a03be9ea6180b12ee5324ecd555c17419bb]
      linux-64/libcusparse-dev-12.5.10.65-hecca717_2.conda: [52779, c6d7ec3ccef6dce988c3acc93198973ec9ff5aa9ffe99e07dd953c2d3b409a3b]
      linux-64/libcusolver-dev-11.7.5.82-h676940d_2.conda: [61710, f2a974af90ecf6e47c2780741b5351c5f21d20bf6b9fb4448966f07d23ad27b8]
      linux-64/libcurand-dev-10.3.10.19-h676940d_1.conda: [249874, b506f93e7bea6d0e060f09f4bac6db3f57586084ac309db0d44b3756f5b0bc80]
