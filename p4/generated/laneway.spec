









struct ethernet_t {
	bit<48> destination
	bit<48> source
	bit<16> ethertype
}

struct shim_t {
	bit<16> queue
	bit<8> event
	bit<8> notes
}

struct pdu_common_t {
	bit<8> pdu_type
	bit<8> flags
	bit<8> header_length
	bit<8> data_offset
	bit<32> pdu_length
}

struct command_t {
	bit<8> opcode
	bit<8> flags
	bit<8> cid_low
	bit<8> cid_high
	bit<32> nsid
	bit<16> storage_tag
	bit<8> tenant
	bit<8> tag
}

struct response_t {
	bit<32> dw0
	bit<32> dw1
	bit<16> sq_head
	bit<16> sq_id
	bit<8> cid_low
	bit<8> cid_high
	bit<16> status
}

struct _bind_0_arg_t {
	bit<8> tenant
	bit<8> extension
}

header ethernet instanceof ethernet_t
header shim instanceof shim_t
header pdu instanceof pdu_common_t
header command instanceof command_t
header response instanceof response_t

struct metadata_t {
	bit<32> pna_main_input_metadata_input_port
	bit<8> local_metadata_verdict
	bit<8> local_metadata_tenant
	bit<8> local_metadata_extension
	bit<8> local_metadata_best_lane
	bit<8> local_metadata_coalesce
	bit<32> pna_main_output_metadata_output_port
	bit<8> MainControlT_tmp
	bit<8> MainControlT_tmp_0
	bit<8> MainControlT_tmp_1
	bit<8> MainControlT_tmp_2
	bit<8> MainControlT_tmp_3
	bit<8> MainControlT_tmp_4
	bit<8> MainControlT_tmp_5
	bit<8> MainControlT_tmp_6
	bit<8> MainControlT_tmp_7
	bit<32> MainControlT_tmp_8
	bit<32> MainControlT_tmp_9
	bit<32> MainControlT_tmp_10
	bit<32> MainControlT_tmp_12
	bit<32> MainControlT_tmp_14
	bit<32> MainControlT_tmp_15
	bit<32> MainControlT_tmp_17
	bit<8> MainControlT_tmp_18
	bit<8> MainControlT_tmp_19
	bit<32> MainControlT_tmp_21
	bit<32> MainControlT_tmp_23
	bit<32> MainControlT_tmp_24
	bit<32> MainControlT_tmp_26
	bit<8> MainControlT_tmp_27
	bit<8> MainControlT_tmp_28
	bit<8> MainControlT_tmp_29
	bit<8> MainControlT_tmp_30
	bit<8> MainControlT_tmp_31
	bit<8> MainControlT_tmp_32
	bit<32> MainControlT_tmp_33
	bit<32> MainControlT_pdu_tenant_index
	bit<8> MainControlT_pdu_cid_excess
	bit<32> MainControlT_pdu_window
	bit<32> MainControlT_pdu_slot_bit
	bit<32> MainControlT_pdu_running_slots
	bit<32> MainControlT_pdu_held_slots
	bit<32> MainControlT_pdu_is_filling
	bit<8> MainControlT_pdu_tag
}
metadata instanceof metadata_t

regarray pdu_running size 0x20000 initval 0
regarray pdu_held size 0x20000 initval 0
regarray pdu_filling size 0x20000 initval 0
regarray _latency_commands size 0x100 initval 0x0
regarray _throughput_commands size 0x100 initval 0x0
regarray _forged_tenants size 0x100 initval 0x0
regarray _lowered_lanes size 0x100 initval 0x0
regarray _coalesced_commands size 0x100 initval 0x0
regarray _coalesced_responses size 0x100 initval 0x0
regarray direction size 0x100 initval 0
action NoAction args none {
	return
}

action _bind_0 args instanceof _bind_0_arg_t {
	mov m.local_metadata_tenant t.tenant
	mov m.local_metadata_extension t.extension
	return
}

action _latency_0 args none {
	mov m.local_metadata_best_lane 0x2
	return
}

action _throughput_0 args none {
	mov m.local_metadata_best_lane 0x0
	return
}

action _coalesce_0 args none {
	mov m.local_metadata_coalesce 0x1
	return
}

action _report_each_0 args none {
	mov m.local_metadata_coalesce 0x0
	return
}

table _queue_tenant {
	key {
		h.shim.queue exact
	}
	actions {
		_bind_0
		NoAction @defaultonly
	}
	default_action NoAction args none const
	size 0x1000
}


table _tenant_lane {
	key {
		m.local_metadata_tenant exact
	}
	actions {
		_latency_0
		_throughput_0
	}
	default_action _throughput_0 args none const
	size 0x100
}


table _coalescing {
	key {
		m.local_metadata_tenant exact
	}
	actions {
		_coalesce_0
		_report_each_0
	}
	default_action _report_each_0 args none const
	size 0x100
}


apply {
	rx m.pna_main_input_metadata_input_port
	extract h.ethernet
	jmpeq PARSE_PARSE_PDU h.ethernet.ethertype 0x88B5
	jmp PARSE_ACCEPT
	PARSE_PARSE_PDU :	extract h.shim
	extract h.pdu
	jmpeq PARSE_PARSE_COMMAND h.pdu.pdu_type 0x4
	jmpeq PARSE_PARSE_RESPONSE h.pdu.pdu_type 0x5
	jmp PARSE_ACCEPT
	PARSE_PARSE_RESPONSE :	extract h.response
	jmp PARSE_ACCEPT
	PARSE_PARSE_COMMAND :	extract h.command
	PARSE_ACCEPT :	mov m.local_metadata_verdict 0x0
	jmpnv LABEL_END h.shim
	table _queue_tenant
	jmpnh LABEL_END
	mov m.MainControlT_pdu_tenant_index m.local_metadata_tenant
	mov h.shim.notes 0x0
	jmpnv LABEL_FALSE_1 h.command
	table _tenant_lane
	mov m.MainControlT_pdu_tag m.local_metadata_best_lane
	or m.MainControlT_pdu_tag 0x1
	mov m.MainControlT_tmp_6 h.command.tag
	and m.MainControlT_tmp_6 0x1
	jmpneq LABEL_END_2 m.local_metadata_extension 0x1
	jmpeq LABEL_END_2 m.MainControlT_tmp_6 0x0
	jmpeq LABEL_END_3 h.command.tenant m.local_metadata_tenant
	regadd _forged_tenants m.MainControlT_pdu_tenant_index 1
	LABEL_END_3 :	mov m.MainControlT_tmp h.command.tag
	and m.MainControlT_tmp 0x2
	jmpgt LABEL_TRUE_4 m.MainControlT_tmp m.local_metadata_best_lane
	jmp LABEL_END_4
	LABEL_TRUE_4 :	regadd _lowered_lanes m.MainControlT_pdu_tenant_index 1
	LABEL_END_4 :	mov m.MainControlT_tmp_29 m.local_metadata_best_lane
	or m.MainControlT_tmp_29 0x1
	mov m.MainControlT_pdu_tag m.MainControlT_tmp_29
	and m.MainControlT_pdu_tag h.command.tag
	mov m.MainControlT_pdu_cid_excess h.command.cid_high
	and m.MainControlT_pdu_cid_excess 0xFC
	mov m.MainControlT_tmp_12 h.shim.queue
	shl m.MainControlT_tmp_12 0x5
	mov m.MainControlT_tmp_14 h.command.cid_high
	shl m.MainControlT_tmp_14 0x3
	mov m.MainControlT_tmp_15 m.MainControlT_tmp_12
	or m.MainControlT_tmp_15 m.MainControlT_tmp_14
	mov m.MainControlT_tmp_17 h.command.cid_low
	shr m.MainControlT_tmp_17 0x5
	mov m.MainControlT_pdu_window m.MainControlT_tmp_15
	or m.MainControlT_pdu_window m.MainControlT_tmp_17
	mov m.MainControlT_tmp_18 h.command.cid_low
	and m.MainControlT_tmp_18 0x1F
	mov m.MainControlT_tmp_19 m.MainControlT_tmp_18
	xor m.MainControlT_tmp_19 0x18
	mov m.MainControlT_pdu_slot_bit 0x1
	shl m.MainControlT_pdu_slot_bit m.MainControlT_tmp_19
	mov m.MainControlT_tmp_5 h.command.tag
	and m.MainControlT_tmp_5 0x4
	jmpeq LABEL_END_2 m.MainControlT_tmp_5 0x0
	jmpneq LABEL_END_2 m.MainControlT_pdu_cid_excess 0x0
	mov m.MainControlT_tmp_30 m.local_metadata_best_lane
	or m.MainControlT_tmp_30 0x1
	mov m.MainControlT_tmp_31 m.MainControlT_tmp_30
	and m.MainControlT_tmp_31 h.command.tag
	mov m.MainControlT_tmp_32 h.command.tag
	and m.MainControlT_tmp_32 0xC
	mov m.MainControlT_pdu_tag m.MainControlT_tmp_31
	or m.MainControlT_pdu_tag m.MainControlT_tmp_32
	regrd m.MainControlT_pdu_running_slots pdu_running m.MainControlT_pdu_window
	mov m.MainControlT_tmp_33 m.MainControlT_pdu_running_slots
	or m.MainControlT_tmp_33 m.MainControlT_pdu_slot_bit
	regwr pdu_running m.MainControlT_pdu_window m.MainControlT_tmp_33
	mov m.MainControlT_tmp_0 m.local_metadata_best_lane
	or m.MainControlT_tmp_0 0x1
	mov m.MainControlT_tmp_1 m.MainControlT_tmp_0
	and m.MainControlT_tmp_1 h.command.tag
	mov m.MainControlT_tmp_2 h.command.tag
	and m.MainControlT_tmp_2 0xC
	mov m.MainControlT_tmp_3 m.MainControlT_tmp_1
	or m.MainControlT_tmp_3 m.MainControlT_tmp_2
	mov m.MainControlT_tmp_4 m.MainControlT_tmp_3
	and m.MainControlT_tmp_4 0x8
	jmpeq LABEL_FALSE_6 m.MainControlT_tmp_4 0x0
	regwr pdu_filling m.MainControlT_pdu_window 0x0
	jmp LABEL_END_2
	LABEL_FALSE_6 :	regwr pdu_filling m.MainControlT_pdu_window 0x1
	LABEL_END_2 :	mov h.command.tenant m.local_metadata_tenant
	mov h.command.tag m.MainControlT_pdu_tag
	mov m.MainControlT_tmp_7 m.MainControlT_pdu_tag
	and m.MainControlT_tmp_7 0x2
	jmpeq LABEL_FALSE_7 m.MainControlT_tmp_7 0x0
	regadd _latency_commands m.MainControlT_pdu_tenant_index 1
	mov m.local_metadata_verdict 0x2
	jmp LABEL_END
	LABEL_FALSE_7 :	regadd _throughput_commands m.MainControlT_pdu_tenant_index 1
	mov m.local_metadata_verdict 0x3
	jmp LABEL_END
	LABEL_FALSE_1 :	jmpnv LABEL_END h.response
	jmpneq LABEL_END_9 h.shim.event 0x0
	mov m.local_metadata_verdict 0x1
	LABEL_END_9 :	mov m.MainControlT_pdu_cid_excess h.response.cid_high
	and m.MainControlT_pdu_cid_excess 0xFC
	mov m.MainControlT_tmp_21 h.shim.queue
	shl m.MainControlT_tmp_21 0x5
	mov m.MainControlT_tmp_23 h.response.cid_high
	shl m.MainControlT_tmp_23 0x3
	mov m.MainControlT_tmp_24 m.MainControlT_tmp_21
	or m.MainControlT_tmp_24 m.MainControlT_tmp_23
	mov m.MainControlT_tmp_26 h.response.cid_low
	shr m.MainControlT_tmp_26 0x5
	mov m.MainControlT_pdu_window m.MainControlT_tmp_24
	or m.MainControlT_pdu_window m.MainControlT_tmp_26
	mov m.MainControlT_tmp_27 h.response.cid_low
	and m.MainControlT_tmp_27 0x1F
	mov m.MainControlT_tmp_28 m.MainControlT_tmp_27
	xor m.MainControlT_tmp_28 0x18
	mov m.MainControlT_pdu_slot_bit 0x1
	shl m.MainControlT_pdu_slot_bit m.MainControlT_tmp_28
	jmpeq LABEL_FALSE_10 m.MainControlT_pdu_cid_excess 0x0
	jmp LABEL_END
	LABEL_FALSE_10 :	jmpneq LABEL_FALSE_11 h.shim.event 0x2
	regwr pdu_running m.MainControlT_pdu_window 0x0
	regwr pdu_held m.MainControlT_pdu_window 0x0
	regwr pdu_filling m.MainControlT_pdu_window 0x0
	jmp LABEL_END
	LABEL_FALSE_11 :	jmpeq LABEL_FALSE_12 m.local_metadata_extension 0x1
	jmp LABEL_END
	LABEL_FALSE_12 :	regrd m.MainControlT_pdu_held_slots pdu_held m.MainControlT_pdu_window
	jmpneq LABEL_FALSE_13 h.shim.event 0x1
	jmpeq LABEL_END m.MainControlT_pdu_held_slots 0x0
	mov h.response.dw0 m.MainControlT_pdu_held_slots
	mov h.response.dw1 0x1000000
	and h.response.cid_low 0xE0
	mov h.response.status 0x0
	regwr pdu_held m.MainControlT_pdu_window 0x0
	regadd _coalesced_responses m.MainControlT_pdu_tenant_index 1
	mov m.local_metadata_verdict 0x1
	jmp LABEL_END
	jmp LABEL_END
	LABEL_FALSE_13 :	regrd m.MainControlT_pdu_running_slots pdu_running m.MainControlT_pdu_window
	mov m.MainControlT_tmp_10 m.MainControlT_pdu_running_slots
	and m.MainControlT_tmp_10 m.MainControlT_pdu_slot_bit
	jmpneq LABEL_END h.shim.event 0x0
	jmpeq LABEL_END m.MainControlT_tmp_10 0x0
	xor m.MainControlT_pdu_running_slots m.MainControlT_pdu_slot_bit
	regwr pdu_running m.MainControlT_pdu_window m.MainControlT_pdu_running_slots
	regrd m.MainControlT_pdu_is_filling pdu_filling m.MainControlT_pdu_window
	table _coalescing
	jmpneq LABEL_FALSE_16 m.local_metadata_coalesce 0x1
	jmpneq LABEL_FALSE_16 h.response.status 0x0
	jmpneq LABEL_FALSE_16 h.response.dw0 0x0
	regadd _coalesced_commands m.MainControlT_pdu_tenant_index 1
	or m.MainControlT_pdu_held_slots m.MainControlT_pdu_slot_bit
	mov m.MainControlT_tmp_8 m.MainControlT_pdu_running_slots
	or m.MainControlT_tmp_8 m.MainControlT_pdu_is_filling
	jmpneq LABEL_FALSE_17 m.MainControlT_tmp_8 0x0
	mov h.response.dw0 m.MainControlT_pdu_held_slots
	mov h.response.dw1 0x1000000
	and h.response.cid_low 0xE0
	mov h.response.status 0x0
	regwr pdu_held m.MainControlT_pdu_window 0x0
	regadd _coalesced_responses m.MainControlT_pdu_tenant_index 1
	mov m.local_metadata_verdict 0x1
	jmp LABEL_END
	LABEL_FALSE_17 :	regwr pdu_held m.MainControlT_pdu_window m.MainControlT_pdu_held_slots
	mov m.local_metadata_verdict 0x0
	jmp LABEL_END
	LABEL_FALSE_16 :	mov m.MainControlT_tmp_9 m.MainControlT_pdu_running_slots
	or m.MainControlT_tmp_9 m.MainControlT_pdu_is_filling
	jmpneq LABEL_END m.MainControlT_tmp_9 0x0
	jmpeq LABEL_END m.MainControlT_pdu_held_slots 0x0
	mov h.shim.notes 0x1
	LABEL_END :	jmpneq LABEL_FALSE_19 m.local_metadata_verdict 0x3
	mov m.pna_main_output_metadata_output_port 0x2
	jmp LABEL_END_19
	LABEL_FALSE_19 :	jmpneq LABEL_FALSE_20 m.local_metadata_verdict 0x2
	mov m.pna_main_output_metadata_output_port 0x1
	jmp LABEL_END_19
	LABEL_FALSE_20 :	jmpneq LABEL_FALSE_21 m.local_metadata_verdict 0x1
	mov m.pna_main_output_metadata_output_port 0x0
	jmp LABEL_END_19
	LABEL_FALSE_21 :	drop
	LABEL_END_19 :	emit h.ethernet
	emit h.shim
	emit h.pdu
	emit h.command
	emit h.response
	tx m.pna_main_output_metadata_output_port
}


