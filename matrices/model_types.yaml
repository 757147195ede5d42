# The releases of transformers whose AutoConfig knows each model_type, from `oldest` to `newest`.
# Written by scripts/model_types.py from the wheels. Do not edit it by hand.
oldest: 4.31.0
newest: 5.27.1
releases:
  'all': [albert, align, altclip, audio-spectrogram-transformer, autoformer, bark, bart, beit, bert, bert-generation,
    big_bird, bigbird_pegasus, biogpt, bit, blenderbot, blenderbot-small, blip, blip-2, bloom, bridgetower, camembert,
    canine, chinese_clip, clap, clip, clipseg, codegen, conditional_detr, convbert, convnext, convnextv2, cpmant, ctrl,
    cvt, data2vec-audio, data2vec-text, data2vec-vision, deberta, deberta-v2, decision_transformer, deformable_detr,
    deit, detr, dinat, distilbert, donut-swin, dpr, dpt, efficientnet, electra, encodec, encoder-decoder, ernie, esm,
    falcon, flaubert, flava, fnet, focalnet, fsmt, funnel, git, glpn, gpt-sw3, gpt2, gpt_bigcode, gpt_neo, gpt_neox,
    gpt_neox_japanese, gptj, groupvit, hubert, ibert, imagegpt, informer, instructblip, layoutlm, layoutlmv2,
    layoutlmv3, led, levit, lilt, llama, longformer, longt5, luke, lxmert, m2m_100, marian, markuplm, mask2former,
    maskformer, maskformer-swin, mbart, megatron-bert, mgp-str, mobilebert, mobilenet_v1, mobilenet_v2, mobilevit,
    mobilevitv2, mpnet, mra, mt5, musicgen, mvp, nllb-moe, nystromformer, oneformer, openai-gpt, opt, owlvit, pegasus,
    pegasus_x, perceiver, pix2struct, plbart, poolformer, prophetnet, rag, reformer, regnet, rembert, resnet, roberta,
    roberta-prelayernorm, roc_bert, roformer, rwkv, sam, segformer, sew, sew-d, speech-encoder-decoder, speech_to_text,
    speecht5, splinter, squeezebert, swiftformer, swin, swin2sr, swinv2, switch_transformers, t5, table-transformer,
    tapas, time_series_transformer, timesformer, timm_backbone, trocr, umt5, unispeech, unispeech-sat, upernet,
    videomae, vilt, vision-encoder-decoder, vision-text-dual-encoder, visual_bert, vit, vit_mae, vit_msn, vivit,
    wav2vec2, wav2vec2-conformer, wavlm, whisper, xclip, xglm, xlm, xlm-roberta, xlm-roberta-xl, xlnet, xmod, yolos,
    yoso]
  '<=4.57.6': [deta, efficientformer, ernie_m, gptsan-japanese, graphormer, jukebox, mctct, mega, nat, nezha,
    open-llama, qdqbert, realm, retribert, speech_to_text_2, trajectory_transformer, transfo-xl, tvlt, van, vit_hybrid,
    xlm-prophetnet]
  '>=4.32.0': [dinov2, idefics, mpt, pvt]
  '>=4.33.0,<=5.5.4': [code_llama]
  '>=4.33.0': [pop2piano, vitdet, vits]
  '>=4.34.0': [bros, mistral, nougat, persimmon, vitmatte]
  '>=4.35.0': [fuyu, kosmos-2, owlv2, seamless_m4t]
  '>=4.36.0': [clip_vision_model, clvp, llava, mixtral, patchtsmixer, patchtst, phi, seamless_m4t_v2, tvp, univnet]
  '>=4.37.0': [fastspeech2_conformer, qwen2, siglip, siglip_vision_model, vipllava, wav2vec2-bert]
  '>=4.38.0': [chinese_clip_vision_model, depth_anything, gemma, stablelm]
  '>=4.39.0': [cohere, llava_next, mamba, musicgen_melody, pvt_v2, seggpt, starcoder2, superpoint, udop]
  '>=4.40.0': [dbrx, grounding-dino, idefics2, jamba, olmo, qwen2_moe, recurrent_gemma]
  '>=4.41.0': [jetmoe, paligemma, phi3, video_llava]
  '>=4.42.0': [gemma2, instructblipvideo, rt_detr, rt_detr_resnet]
  '>=4.42.0,<=4.44.2': [llava-next-video]
  '>=4.43.0': [chameleon, hiera, zoedepth]
  '>=4.44.0': [mamba2, nemotron]
  '>=4.45.0': [clip_text_model, dac, falcon_mamba, granite, granitemoe, llava_next_video, llava_onevision, mimi, mllama,
    olmoe, omdet-turbo, pixtral, qwen2_audio, qwen2_audio_encoder, qwen2_vl]
  '>=4.46.1': [glm, idefics3, moshi, phimoe, zamba]
  '>=4.47.0': [ijepa, olmo2]
  '>=4.48.0': [aria, aria_text, bamba, cohere2, colpali, diffllama, dinov2_with_registers, emu3, idefics3_vision,
    modernbert, moonshine, textnet, timm_wrapper, vitpose, vitpose_backbone]
  '>=4.49.0': [dab-detr, depth_pro, got_ocr2, granitemoeshared, helium, qwen2_5_vl, rt_detr_v2, superglue, zamba2]
  '>=4.49.0,<=5.5.4': [granitevision]
  '>=4.50.0': [aya_vision, gemma3, gemma3_text, mistral3, prompt_depth_anything, shieldgemma2, siglip2, smolvlm,
    smolvlm_vision]
  '>=4.51.0': [deepseek_v3, llama4, llama4_text, phi4_multimodal, qwen3, qwen3_moe, sam_vision_model]
  '>=4.51.3': [glm4]
  '>=4.52.1': [bitnet, blip_2_qformer, csm, d_fine, granite_speech, granitemoehybrid, hgnet_v2, internvl,
    internvl_vision, janus, mlcd, qwen2_5_omni, qwen2_5_vl_text, qwen2_vl_text, sam_hq, sam_hq_vision_model, timesfm]
  '>=4.53.0': [arcee, colqwen2, dia, dots1, falcon_h1, gemma3n, gemma3n_audio, gemma3n_text, gemma3n_vision, glm4v,
    glm4v_text, kyutai_speech_to_text, lightglue, minimax, smollm3, t5gemma, vjepa2]
  '>=4.54.0': [aimv2, aimv2_vision_model, deepseek_v2, deepseek_vl, deepseek_vl_hybrid, doge, efficientloftr, eomt,
    ernie4_5, ernie4_5_moe, evolla, exaone4, fastspeech2_conformer_with_hifigan, glm4_moe, lfm2, modernbert-decoder,
    perception_lm, voxtral, voxtral_encoder, xlstm]
  '>=4.54.0,<=4.57.6': [perception_encoder]
  '>=4.55.0': [cohere2_vision, gpt_oss, mm-grounding-dino]
  '>=4.56.0': [apertus, dinov3_convnext, dinov3_vit, florence2, glm4v_moe, glm4v_moe_text, hunyuan_v1_dense,
    hunyuan_v1_moe, kosmos-2.5, metaclip_2, ovis2, sam2, sam2_hiera_det_model, sam2_video, sam2_vision_model, seed_oss,
    xcodec]
  '>=4.57.1': [blt, edgetam, edgetam_video, edgetam_vision_model, flex_olmo, lfm2_vl, longcat_flash, ministral, olmo3,
    parakeet_ctc, parakeet_encoder, qwen3_next, qwen3_omni_moe, qwen3_vl, qwen3_vl_moe, qwen3_vl_moe_text,
    qwen3_vl_text, siglip2_vision_model, vaultgemma]
  '>=5.0.0': [afmoe, audioflamingo3, audioflamingo3_encoder, cwm, ernie4_5_vl_moe, fast_vlm, glm46v, glm4_moe_lite,
    glm4v_moe_vision, glm4v_vision, glm_image, glm_image_text, glm_image_vision, glm_image_vqmodel, glmasr,
    glmasr_encoder, jais2, lasr_ctc, lasr_encoder, layoutxlm, lfm2_moe, lighton_ocr, lw_detr, lw_detr_vit, minimax_m2,
    ministral3, nanochat, paddleocr_vl, pe_audio, pe_audio_encoder, pe_audio_video, pe_audio_video_encoder, pe_video,
    pe_video_encoder, pixio, sam3, sam3_tracker, sam3_tracker_video, sam3_video, sam3_vision_model, sam3_vit_model,
    solar_open, t5gemma2, video_llama_3, video_llama_3_vision]
  '>=5.1.0': [eomt_dinov3, exaone_moe, glm_ocr, glm_ocr_text, glm_ocr_vision, pp_doclayout_v3, t5gemma2_encoder, youtu]
  '>=5.2.0': [glm_moe_dsa, moonshine_streaming, moonshine_streaming_encoder, qwen3_5, qwen3_5_moe, qwen3_5_moe_text,
    qwen3_5_text, vibevoice_acoustic_tokenizer, voxtral_realtime, voxtral_realtime_encoder, voxtral_realtime_text]
  '>=5.3.0': [colmodernvbert, eurobert, higgs_audio_v2, higgs_audio_v2_tokenizer, modernvbert, nemotron_h, olmo_hybrid,
    pp_doclayout_v2, timesfm2_5, vibevoice_acoustic_tokenizer_decoder, vibevoice_acoustic_tokenizer_encoder,
    vibevoice_asr]
  '>=5.4.0': [chmv2, cohere_asr, jina_embeddings_v3, mistral4, mlcd_vision_model, pi0, pp_chart2table, pp_lcnet,
    pp_lcnet_v3, pp_ocrv5_mobile_det, pp_ocrv5_mobile_rec, pp_ocrv5_server_det, pp_ocrv5_server_rec, slanext, uvdoc,
    uvdoc_backbone, videomt]
  '>=5.5.0': [gemma4, gemma4_audio, gemma4_text, gemma4_vision, musicflamingo, nomic_bert]
  '>=5.5.0,<=5.5.4': [musicflamingo_encoder]
  '>=5.6.0': [EvollaModel, aimv2_text_model, align_text_model, align_vision_model, altclip_text_model,
    altclip_vision_model, blip_2_vision_model, blip_text_model, blip_vision_model, blt_global_transformer,
    blt_local_decoder, blt_local_encoder, blt_patcher, bridgetower_text_model, bridgetower_vision_model,
    chameleon_vqgan, chinese_clip_text_model, clap_audio_model, clap_text_model, clipseg_text_model,
    clipseg_vision_model, clvp_decoder, clvp_encoder, csm_depth_decoder_model, dia_decoder, dia_encoder,
    emu3_text_model, emu3_vqgan, ernie4_5_vl_moe_text, ernie4_5_vl_moe_vision, fastspeech2_conformer_hifigan,
    flava_image_model, flava_multimodal_model, flava_text_model, florence_vision, git_vision_model,
    granite_speech_encoder, groupvit_text_model, groupvit_vision_model, hy_v3, idefics2_perceiver, idefics2_vision,
    idefics_perciever, idefics_vision, instructblip_qformer, instructblip_vision_model, instructblipvideo_qformer,
    instructblipvideo_vision_model, janus_vision_model, janus_vqgan, kosmos_2_5_text_model, kosmos_2_5_vision_model,
    kosmos_2_text_model, kosmos_2_vision_model, llama4_vision_model, metaclip_2_text_model, metaclip_2_vision_model,
    mllama_text_model, mllama_vision_model, moshi_depth, musicgen_decoder, musicgen_melody_decoder,
    openai_privacy_filter, owlv2_text_model, owlv2_vision_model, owlvit_text_model, owlvit_vision_model,
    paddleocr_vl_text, paddleocr_vl_vision, phi4_multimodal_audio, phi4_multimodal_vision, pix2struct_text_model,
    pix2struct_vision_model, qianfan_ocr, qianfan_ocr_vision, qwen2_5_omni_audio_encoder, qwen2_5_omni_bigvgan,
    qwen2_5_omni_dit, qwen2_5_omni_talker, qwen2_5_omni_text, qwen2_5_omni_thinker, qwen2_5_omni_token2wav,
    qwen2_5_omni_vision_encoder, qwen2_5_vl_vision, qwen2_vl_vision, qwen3_5_moe_vision, qwen3_5_vision,
    qwen3_omni_moe_audio_encoder, qwen3_omni_moe_talker_code_predictor, qwen3_omni_moe_talker_text, qwen3_omni_moe_text,
    qwen3_omni_moe_thinker, qwen3_omni_moe_vision_encoder, qwen3_vl_moe_vision, qwen3_vl_vision, sam3_detr_decoder,
    sam3_detr_encoder, sam3_geometry_encoder, sam3_lite_text, sam3_lite_text_detr_decoder, sam3_lite_text_detr_encoder,
    sam3_lite_text_geometry_encoder, sam3_lite_text_mask_decoder, sam3_lite_text_text_model, sam3_mask_decoder,
    siglip2_text_model, siglip_text_model, slanet, speecht5_hifigan, t5_gemma_module, t5gemma2_decoder, t5gemma2_text,
    xclip_text_model, xclip_vision_model]
  '>=5.7.0': [deimv2, laguna, minicpmv4_6, minicpmv4_6_vision]
  '>=5.8.0': [deepseek_v4, exaone4_5, exaone4_5_vision, gemma4_assistant, granite4_vision, granite4_vision_text,
    granite_speech_plus, granite_speech_plus_encoder, pp_formulanet]
  '>=5.9.0': [cohere2_moe, hrm_text, hyperclovax, parakeet_tdt, rf_detr, rf_detr_dinov2]
  '>=5.10.1': [deepseek_ocr2, deepseek_ocr2_encoder, deepseek_ocr2_sam_vision_model, deepseek_ocr2_text,
    deepseek_ocr2_vision, gemma4_unified, gemma4_unified_assistant, gemma4_unified_audio, gemma4_unified_text,
    gemma4_unified_vision, glmga, mellum, pp_lcnet_v4, pp_ocrv6_medium_det, pp_ocrv6_small_det, pp_ocrv6_small_rec,
    pp_ocrv6_tiny_rec, sapiens2, sapiens2_head]
  '>=5.11.0': [cosmos3_omni, deepseek_v32, diffusion_gemma, diffusion_gemma_text]
  '>=5.12.0': [minimax_m3_vl, minimax_m3_vl_text, minimax_m3_vl_vision, parakeet_rnnt]
  '>=5.13.0': [hunyuan_vl, hunyuan_vl_text, hunyuan_vl_vision, kimi_k25, kimi_k25_vision, mimo_v2_flash, minicpm3,
    nemotron3_5_asr, nemotron_asr_streaming, nemotron_asr_streaming_encoder, qwen3_asr, qwen3_asr_encoder, radio,
    videoprism, videoprism_text_model, videoprism_vision_model, xcodec2, zaya]
  '>=5.14.0': [inkling_audio, inkling_mm_model, inkling_text, inkling_vision, tipsv2, tipsv2_dpt, tipsv2_text_model,
    tipsv2_vision_model]
  '>=5.15.0': [axk1, axk2, cosmos3_edge, cosmos3_edge_text, cosmos3_edge_vision, granite_swa, granitemoe_swa,
    muse_glimmer, muse_glimmer_assistant, muse_glimmer_text, muse_glimmer_vision]
  '>=5.16.0': [cohere_compass, cohere_compass_text, cohere_compass_vision, esmc, esmfold2, granite_speech5_ctc,
    granite_speech5_encoder, qwen4_exp, qwen4_exp_text, qwen4_exp_vision, step3p5, step3p5_vision, step3p7]
  '>=5.16.1': [glm5_next, glm5_next_text, glm5_next_vision]
  '>=5.17.0': [canary, canary_decoder, fun_asr_nano, fun_asr_nano_encoder, hy_v4, kimi_linear, neomme, neucodec,
    vibevoice]
  '>=5.18.0': [gte, hyperclovax_vision_v2, minicpmv4_7, minicpmv4_7_vision, nemotron3_diarization,
    nemotron3_diarization_audio, nemotron_h_omni]
  '>=5.19.0': [embedding_gemma2, embedding_gemma2_text]
  '>=5.20.0': [bailing_hybrid, edgetam_mask_decoder, edgetam_prompt_encoder, edgetam_video_mask_decoder,
    edgetam_video_prompt_encoder, flava_image_codebook, got_ocr2_vision, kolibri1, molmo2, molmo2_adapter, molmo2_text,
    molmo2_vision, moss_transcribe_diarize, moss_transcribe_diarize_audio, muse_spark, muse_spark_audio,
    muse_spark_text, muse_spark_vision, ovis2_vision, pp_chart2table_vision, pp_doclayout_v4, pp_formulanet_text,
    pp_formulanet_vision, sam2_mask_decoder, sam2_prompt_encoder, sam2_video_mask_decoder, sam2_video_prompt_encoder,
    sam3_tracker_mask_decoder, sam3_tracker_prompt_encoder, sam3_tracker_video_mask_decoder,
    sam3_tracker_video_prompt_encoder, sam_hq_mask_decoder, sam_hq_prompt_encoder, sam_mask_decoder, sam_prompt_encoder,
    slanext_vision, ultrabert, unlimited_ocr, unlimited_ocr_sam_vision_model, unlimited_ocr_text, unlimited_ocr_vision,
    unlimited_ocr_vision_encoder, vibevoice_diffusion]
  '>=5.20.1': [beam]
  '>=5.21.0': [flint, gradium_phonon_tts, mimi_decoder, mimi_encoder, minicpm_ocr, minicpm_ocr_vision, pocket_tts,
    pocket_tts_audio_tokenizer, pocket_tts_audio_tokenizer_decoder, pocket_tts_audio_tokenizer_encoder, ultravbert]
  '>=5.22.0': [mistral_large4, mistral_large4_text, nemo_speechlm, nemotron3_5_transcribe_asr_audio,
    nemotron3_5_transcribe_audio, nemotron3_5_transcribe_word_timestamp]
  '>=5.23.0': [dots3_note, dots3_note_audio_encoder, dots3_note_text, dots3_note_vision_encoder, granite_docling,
    granite_docling_text, granite_docling_vision, inkling2, inkling2_text, inkling2_vision, internlm3, iquestcoder, jev,
    lfm3, lfm3_vl, lfm3_vl_vision]
  '>=5.24.0': [apertus1p5, apertus1p5_text, apertus1p5_vision_tokenizer, dory, exaone, hy_v4_vl, hy_v4_vl_text,
    hy_v4_vl_vision, inkling2_loop, inkling2_loop_text, lara_mini, omniasr, omniasr_audio, omniasr_ctc, sarvam_mla,
    sarvam_moe, wavtokenizer, wavtokenizer_encoder]
  '>=5.25.0': [ergo, kolibri1_1, llava_onevision1_5, llava_onevision1_5_vision, minicpm5_moe, ovis2_5, ovis2_5_vision,
    param2moe, pi05]
  '>=5.26.0': [liquid_codec, liquid_codec_decoder, liquid_codec_encoder, molmo3, molmo3_adapter, molmo3_text,
    molmo3_vision, qwen4, qwen4_moe, qwen4_moe_text, qwen4_moe_vision, qwen4_text, qwen4_vision, weathernext2]
  '>=5.27.0': [cohere_asr_v2, cohere_asr_v2_alignment_head, cohere_asr_v2_decoder, cohere_asr_v2_encoder]
