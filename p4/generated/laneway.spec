

















struct ethernet_t {
	bit<48> destination
	bit<48> source
	bit<16> ethertype
}

struct vlan_t {
	bit<16> priority_id
	bit<16> ethertype
}

struct ipv4_t {
	bit<8> version_length
	bit<8> dscp_ecn
	bit<16> total_length
	bit<16> identification
	bit<16> flags_offset
	bit<8> time_to_live
	bit<8> protocol
	bit<16> checksum
	bit<32> source
	bit<32> destination
}

struct ipv4_options_t {
	varbit<320> bytes
}

struct ipv6_t {
	bit<16> version_class
	bit<16> flow_label_low
	bit<16> payload_length
	bit<8> next_header
	bit<8> hop_limit
	bit<64> source_high
	bit<64> source_low
	bit<64> destination_high
	bit<64> destination_low
}

struct tcp_t {
	bit<16> source
	bit<16> destination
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

struct _bind_arg_t {
	bit<16> tenant
	bit<8> mark
	bit<8> extension
}

struct _classify_0_arg_t {
	bit<16> tenant
	bit<8> lane
}

struct _classify_2_arg_t {
	bit<16> tenant
	bit<8> lane
}

struct _classify_3_arg_t {
	bit<16> tenant
	bit<8> lane
}

struct _classify_4_arg_t {
	bit<16> tenant
	bit<8> lane
}

struct _classify_5_arg_t {
	bit<16> tenant
	bit<8> lane
}

struct _classify_6_arg_t {
	bit<16> tenant
	bit<8> lane
}

struct _classify_arg_t {
	bit<16> tenant
	bit<8> lane
}

struct _mark_arg_t {
	bit<8> lane
	bit<8> dscp
}

struct _send_0_arg_t {
	bit<32> port
	bit<8> queue
}

header ethernet instanceof ethernet_t
header vlan instanceof vlan_t
header ipv4 instanceof ipv4_t
header ipv4_options instanceof ipv4_options_t
header ipv6 instanceof ipv6_t
header tcp instanceof tcp_t
header shim instanceof shim_t
header pdu instanceof pdu_common_t
header command instanceof command_t
header response instanceof response_t

struct metadata_t {
	bit<32> pna_main_input_metadata_input_port
	bit<8> pna_main_output_metadata_class_of_service
	bit<16> local_metadata_port
	bit<8> local_metadata_role
	bit<8> local_metadata_verdict
	bit<16> local_metadata_tenant
	bit<8> local_metadata_egress_queue
	bit<8> local_metadata_mark
	bit<8> local_metadata_extension
	bit<8> local_metadata_best_lane
	bit<8> local_metadata_coalesce
	bit<32> local_metadata_host_v4
	bit<32> local_metadata_target_v4
	bit<64> local_metadata_host_high
	bit<64> local_metadata_host_low
	bit<64> local_metadata_target_high
	bit<64> local_metadata_target_low
	bit<16> local_metadata_host_tcp
	bit<16> local_metadata_target_tcp
	bit<16> local_metadata_vlan
	bit<8> local_metadata_dscp
	bit<8> local_metadata_lane
	bit<8> local_metadata_colour
	bit<32> local_metadata_frame_bytes
	bit<32> pna_main_output_metadata_output_port
	bit<32> Laneway__flow_v4_1_local_metadata_host_v4
	bit<32> Laneway__flow_v4_1_local_metadata_target_v4
	bit<16> Laneway__flow_v4_1_local_metadata_host_tcp
	bit<16> Laneway__flow_v4_1_local_metadata_target_tcp
	bit<16> Laneway__trusted_dscp_1_local_metadata_port
	bit<8> Laneway__trusted_dscp_1_local_metadata_dscp
	bit<16> Laneway__steering_local_metadata_port
	bit<8> Laneway__steering_local_metadata_verdict
	bit<32> MainParserT_parser_tmp_0
	bit<16> MainParserT_parser_tmp_1
	bit<32> MainParserT_parser_tmp_2
	bit<16> MainParserT_parser_tmp_3
	bit<8> MainControlT_tmp
	bit<8> MainControlT_tmp_0
	bit<8> MainControlT_tmp_1
	bit<8> MainControlT_tmp_2
	bit<8> MainControlT_tmp_3
	bit<32> MainControlT_tmp_4
	bit<32> MainControlT_tmp_6
	bit<32> MainControlT_tmp_7
	bit<32> MainControlT_tmp_8
	bit<32> MainControlT_tmp_9
	bit<16> MainControlT_tmp_10
	bit<32> MainControlT_tmp_12
	bit<32> MainControlT_tmp_13
	bit<32> MainControlT_tmp_15
	bit<32> MainControlT_tmp_17
	bit<32> MainControlT_tmp_19
	bit<8> MainControlT_tmp_20
	bit<8> MainControlT_tmp_21
	bit<8> MainControlT_tmp_22
	bit<16> MainControlT_tmp_24
	bit<16> MainControlT_tmp_25
	bit<16> MainControlT_tmp_26
	bit<16> MainControlT_tmp_27
	bit<16> MainControlT_tmp_28
	bit<8> MainControlT_tmp_30
	bit<8> MainControlT_tmp_31
	bit<32> MainControlT_tmp_33
	bit<32> MainControlT_tmp_36
	bit<32> MainControlT_tmp_37
	bit<32> MainControlT_tmp_38
	bit<32> MainControlT_tmp_39
	bit<32> MainControlT_tmp_40
	bit<16> MainControlT_tmp_41
	bit<16> MainControlT_tmp_43
	bit<32> MainControlT_tmp_44
	bit<32> MainControlT_stages_pdu_tenant_index
	bit<8> MainControlT_stages_pdu_cid_low
	bit<8> MainControlT_stages_pdu_cid_high
	bit<8> MainControlT_stages_pdu_cid_excess
	bit<32> MainControlT_stages_pdu_window
	bit<32> MainControlT_stages_pdu_slot_bit
	bit<32> MainControlT_stages_pdu_running_slots
	bit<32> MainControlT_stages_pdu_held_slots
	bit<32> MainControlT_stages_pdu_is_filling
	bit<8> MainControlT_stages_pdu_bound
	bit<8> MainControlT_stages_pdu_tag
	bit<32> MainControlT_stages_pdu_unfinished
	bit<32> MainControlT_stages_wire_tenant_index
	bit<32> MainControlT_stages_wire_rotated
	bit<8> MainControlT_stages_wire_dscp_ecn
	bit<32> MainControlT_stages_wire_sum
	bit<8> MainControlT_stages_hasReturned
	bit<8> MainControlT_stages_pdu_hasReturned
	bit<8> MainControlT_stages_wire_classify_hasReturned
	bit<8> tmpMask
	bit<8> tmpMask_0
	bit<32> MainParserT_parser_tmp_2_extract_tmp
}
metadata instanceof metadata_t

regarray stages_pdu_running size 0x80000 initval 0
regarray stages_pdu_held size 0x80000 initval 0
regarray stages_pdu_filling size 0x80000 initval 0
regarray _latency_commands_0 size 0x1001 initval 0x0
regarray _throughput_commands_0 size 0x1001 initval 0x0
regarray _forged_tenants_0 size 0x1001 initval 0x0
regarray _lowered_lanes_0 size 0x1001 initval 0x0
regarray _coalesced_commands_0 size 0x1001 initval 0x0
regarray _coalesced_responses_0 size 0x1001 initval 0x0
metarray _tenant_rate_0 size 0x1001
regarray _latency_frames_0_packets size 0x1001 initval 0x0

regarray _latency_frames_0_bytes size 0x1001 initval 0x0
regarray _throughput_frames_0_packets size 0x1001 initval 0x0

regarray _throughput_frames_0_bytes size 0x1001 initval 0x0
regarray _over_rate_frames_0 size 0x1001 initval 0x0
regarray _demoted_frames_0 size 0x1001 initval 0x0
regarray _other_frames_0 size 0x200 initval 0x0
regarray direction size 0x100 initval 0
action NoAction args none {
	return
}

action _bind args instanceof _bind_arg_t {
	mov m.local_metadata_tenant t.tenant
	mov m.local_metadata_mark t.mark
	mov m.local_metadata_extension t.extension
	return
}

action _latency args none {
	mov m.local_metadata_best_lane 0x2
	return
}

action _throughput args none {
	mov m.local_metadata_best_lane 0x0
	return
}

action _coalesce args none {
	mov m.local_metadata_coalesce 0x1
	return
}

action _report_each args none {
	mov m.local_metadata_coalesce 0x0
	return
}

action _classify args instanceof _classify_arg_t {
	mov m.local_metadata_tenant t.tenant
	mov m.local_metadata_lane t.lane
	return
}

action _classify_0 args instanceof _classify_0_arg_t {
	mov m.local_metadata_tenant t.tenant
	mov m.local_metadata_lane t.lane
	return
}

action _classify_2 args instanceof _classify_2_arg_t {
	mov m.local_metadata_tenant t.tenant
	mov m.local_metadata_lane t.lane
	return
}

action _classify_3 args instanceof _classify_3_arg_t {
	mov m.local_metadata_tenant t.tenant
	mov m.local_metadata_lane t.lane
	return
}

action _classify_4 args instanceof _classify_4_arg_t {
	mov m.local_metadata_tenant t.tenant
	mov m.local_metadata_lane t.lane
	return
}

action _classify_5 args instanceof _classify_5_arg_t {
	mov m.local_metadata_tenant t.tenant
	mov m.local_metadata_lane t.lane
	return
}

action _classify_6 args instanceof _classify_6_arg_t {
	mov m.local_metadata_tenant t.tenant
	mov m.local_metadata_lane t.lane
	return
}

action _nvme_tcp args none {
	mov m.local_metadata_verdict 0x3
	return
}

action _mark args instanceof _mark_arg_t {
	mov m.local_metadata_verdict t.lane
	mov m.local_metadata_dscp t.dscp
	and m.local_metadata_dscp 0x3F
	return
}

action _discard args none {
	mov m.local_metadata_verdict 0x0
	return
}

action _hosts_0 args none {
	mov m.local_metadata_role 0x1
	return
}

action _target_0 args none {
	mov m.local_metadata_role 0x2
	return
}

action _pdus_0 args none {
	mov m.local_metadata_role 0x3
	return
}

action _send_0 args instanceof _send_0_arg_t {
	mov m.pna_main_output_metadata_output_port t.port
	mov m.local_metadata_egress_queue t.queue
	return
}

table _queue_tenant_0 {
	key {
		h.shim.queue exact
	}
	actions {
		_bind
		NoAction @defaultonly
	}
	default_action NoAction args none const
	size 0x4000
}


table _tenant_lane_0 {
	key {
		m.local_metadata_tenant exact
	}
	actions {
		_latency
		_throughput
	}
	default_action _throughput args none const
	size 0x1001
}


table _coalescing_0 {
	key {
		m.local_metadata_tenant exact
	}
	actions {
		_coalesce
		_report_each
	}
	default_action _report_each args none const
	size 0x1001
}


table _flow_v4_1 {
	key {
		m.Laneway__flow_v4_1_local_metadata_host_v4 exact
		m.Laneway__flow_v4_1_local_metadata_target_v4 exact
		m.Laneway__flow_v4_1_local_metadata_host_tcp exact
		m.Laneway__flow_v4_1_local_metadata_target_tcp exact
	}
	actions {
		_classify
		NoAction @defaultonly
	}
	default_action NoAction args none const
	size 0x4000
}


table _flow_v6_1 {
	key {
		m.local_metadata_host_high exact
		m.local_metadata_host_low exact
		m.local_metadata_target_high exact
		m.local_metadata_target_low exact
		m.local_metadata_host_tcp exact
		m.local_metadata_target_tcp exact
	}
	actions {
		_classify_0
		NoAction @defaultonly
	}
	default_action NoAction args none const
	size 0x4000
}


table _subnet_v4_1 {
	key {
		m.local_metadata_host_v4 lpm
	}
	actions {
		_classify_2
		NoAction @defaultonly
	}
	default_action NoAction args none const
	size 0x1000
}


table _subnet_v6_long_1 {
	key {
		m.local_metadata_host_high exact
		m.local_metadata_host_low lpm
	}
	actions {
		_classify_3
		NoAction @defaultonly
	}
	default_action NoAction args none const
	size 0x1000
}


table _subnet_v6_1 {
	key {
		m.local_metadata_host_high lpm
	}
	actions {
		_classify_4
		NoAction @defaultonly
	}
	default_action NoAction args none const
	size 0x1000
}


table _vlan_1 {
	key {
		m.local_metadata_vlan exact
	}
	actions {
		_classify_5
		NoAction @defaultonly
	}
	default_action NoAction args none const
	size 0x1000
}


table _trusted_dscp_1 {
	key {
		m.Laneway__trusted_dscp_1_local_metadata_port exact
		m.Laneway__trusted_dscp_1_local_metadata_dscp exact
	}
	actions {
		_classify_6
		NoAction @defaultonly
	}
	default_action NoAction args none const
	size 0x1000
}


table _listener_0 {
	key {
		m.local_metadata_target_tcp exact
	}
	actions {
		_nvme_tcp
		NoAction @defaultonly
	}
	default_action NoAction args none const
	size 0x40
}


table _marking_0 {
	key {
		m.local_metadata_lane exact
		m.local_metadata_colour exact
	}
	actions {
		_mark
		_discard
		NoAction @defaultonly
	}
	default_action NoAction args none const
	size 0x8
}


table _port_role {
	key {
		m.local_metadata_port exact
	}
	actions {
		_hosts_0
		_target_0
		_pdus_0
		NoAction @defaultonly
	}
	default_action NoAction args none const
	size 0x200
}


table _steering {
	key {
		m.Laneway__steering_local_metadata_port exact
		m.Laneway__steering_local_metadata_verdict exact
	}
	actions {
		_send_0
		NoAction @defaultonly
	}
	default_action NoAction args none const
	size 0x800
}


apply {
	rx m.pna_main_input_metadata_input_port
	extract h.ethernet
	jmpeq PARSE_PARSE_PDU h.ethernet.ethertype 0x88B5
	jmpeq PARSE_PARSE_IPV4 h.ethernet.ethertype 0x800
	jmpeq PARSE_PARSE_IPV6 h.ethernet.ethertype 0x86DD
	jmpeq PARSE_PARSE_VLAN h.ethernet.ethertype 0x8100
	jmp PARSE_ACCEPT
	PARSE_PARSE_VLAN :	extract h.vlan
	jmpeq PARSE_PARSE_IPV4 h.vlan.ethertype 0x800
	jmpeq PARSE_PARSE_IPV6 h.vlan.ethertype 0x86DD
	jmp PARSE_ACCEPT
	PARSE_PARSE_IPV6 :	extract h.ipv6
	mov m.MainParserT_parser_tmp_3 h.ipv6.version_class
	shr m.MainParserT_parser_tmp_3 0xC
	jmpneq PARSE_ACCEPT h.ipv6.next_header 0x6
	jmpneq PARSE_ACCEPT m.MainParserT_parser_tmp_3 0x6
	jmp PARSE_PARSE_TCP
	jmp PARSE_ACCEPT
	PARSE_PARSE_IPV4 :	extract h.ipv4
	mov m.MainParserT_parser_tmp_1 h.ipv4.flags_offset
	and m.MainParserT_parser_tmp_1 0x3FFF
	jmpneq PARSE_ACCEPT h.ipv4.protocol 0x6
	jmpneq PARSE_ACCEPT m.MainParserT_parser_tmp_1 0x0
	jmp PARSE_CHECK_IPV4_LENGTH
	jmp PARSE_ACCEPT
	PARSE_CHECK_IPV4_LENGTH :	jmpeq PARSE_PARSE_TCP h.ipv4.version_length 0x45
	mov m.tmpMask h.ipv4.version_length
	and m.tmpMask 0xFE
	jmpeq PARSE_PARSE_IPV4_OPTIONS m.tmpMask 0x46
	mov m.tmpMask_0 h.ipv4.version_length
	and m.tmpMask_0 0xF8
	jmpeq PARSE_PARSE_IPV4_OPTIONS m.tmpMask_0 0x48
	jmp PARSE_ACCEPT
	PARSE_PARSE_IPV4_OPTIONS :	mov m.MainParserT_parser_tmp_0 h.ipv4.version_length
	add m.MainParserT_parser_tmp_0 0xFFFFFFBB
	mov m.MainParserT_parser_tmp_2 m.MainParserT_parser_tmp_0
	shl m.MainParserT_parser_tmp_2 0x5
	mov m.MainParserT_parser_tmp_2_extract_tmp m.MainParserT_parser_tmp_2
	shr m.MainParserT_parser_tmp_2_extract_tmp 0x3
	extract h.ipv4_options m.MainParserT_parser_tmp_2_extract_tmp
	PARSE_PARSE_TCP :	extract h.tcp
	jmp PARSE_ACCEPT
	PARSE_PARSE_PDU :	extract h.shim
	extract h.pdu
	jmpeq PARSE_PARSE_COMMAND h.pdu.pdu_type 0x4
	jmpeq PARSE_PARSE_RESPONSE h.pdu.pdu_type 0x5
	jmp PARSE_ACCEPT
	PARSE_PARSE_RESPONSE :	extract h.response
	jmp PARSE_ACCEPT
	PARSE_PARSE_COMMAND :	extract h.command
	PARSE_ACCEPT :	mov m.MainControlT_tmp_6 m.pna_main_input_metadata_input_port
	and m.MainControlT_tmp_6 0xFFFF
	mov m.MainControlT_tmp_7 m.MainControlT_tmp_6
	and m.MainControlT_tmp_7 0xFFFF
	mov m.MainControlT_tmp_8 m.MainControlT_tmp_7
	and m.MainControlT_tmp_8 0xFFFF
	mov m.local_metadata_port m.MainControlT_tmp_8
	mov m.MainControlT_stages_hasReturned 0
	mov m.local_metadata_verdict 0x0
	mov m.local_metadata_tenant 0x0
	jmpneq LABEL_FALSE m.local_metadata_port 0x0
	mov m.local_metadata_role 0x3
	jmp LABEL_END
	LABEL_FALSE :	table _port_role
	jmpnh LABEL_FALSE_0
	jmp LABEL_END
	LABEL_FALSE_0 :	mov m.MainControlT_stages_hasReturned 1
	LABEL_END :	jmpneq LABEL_FALSE_1 m.MainControlT_stages_hasReturned 0x1
	jmp LABEL_END_1
	LABEL_FALSE_1 :	jmpnv LABEL_FALSE_2 h.shim
	jmpneq LABEL_END_2 m.local_metadata_role 0x3
	mov m.MainControlT_stages_pdu_hasReturned 0
	mov m.MainControlT_stages_pdu_cid_low 0x0
	mov m.MainControlT_stages_pdu_cid_high 0x0
	mov m.local_metadata_extension 0x0
	table _queue_tenant_0
	jmpnh LABEL_FALSE_4
	mov m.MainControlT_stages_pdu_bound 1
	jmp LABEL_END_4
	LABEL_FALSE_4 :	mov m.MainControlT_stages_pdu_bound 0
	LABEL_END_4 :	jmpneq LABEL_FALSE_5 h.shim.event 0x3
	jmpnv LABEL_FALSE_5 h.response
	mov m.MainControlT_tmp_9 m.local_metadata_tenant
	mov h.response.dw0 m.MainControlT_tmp_9
	shl h.response.dw0 0x18
	mov m.MainControlT_tmp_10 m.local_metadata_tenant
	and m.MainControlT_tmp_10 0xFF00
	mov m.MainControlT_tmp_12 m.MainControlT_tmp_10
	shl m.MainControlT_tmp_12 0x8
	or h.response.dw0 m.MainControlT_tmp_12
	mov m.MainControlT_tmp_13 m.local_metadata_extension
	mov h.response.dw1 m.MainControlT_tmp_13
	shl h.response.dw1 0x18
	mov m.local_metadata_verdict 0x1
	jmp LABEL_END_2
	LABEL_FALSE_5 :	jmpneq LABEL_END_2 m.MainControlT_stages_pdu_bound 0x1
	jmpnv LABEL_FALSE_7 h.command
	mov m.MainControlT_stages_pdu_cid_low h.command.cid_low
	mov m.MainControlT_stages_pdu_cid_high h.command.cid_high
	jmp LABEL_END_7
	LABEL_FALSE_7 :	jmpnv LABEL_FALSE_8 h.response
	mov m.MainControlT_stages_pdu_cid_low h.response.cid_low
	mov m.MainControlT_stages_pdu_cid_high h.response.cid_high
	jmp LABEL_END_7
	LABEL_FALSE_8 :	mov m.MainControlT_stages_pdu_hasReturned 1
	LABEL_END_7 :	jmpneq LABEL_FALSE_9 m.MainControlT_stages_pdu_hasReturned 0x1
	jmp LABEL_END_2
	LABEL_FALSE_9 :	mov m.MainControlT_stages_pdu_cid_excess m.MainControlT_stages_pdu_cid_high
	and m.MainControlT_stages_pdu_cid_excess 0xFC
	mov m.MainControlT_tmp_15 h.shim.queue
	shl m.MainControlT_tmp_15 0x5
	mov m.MainControlT_tmp_17 m.MainControlT_stages_pdu_cid_high
	shl m.MainControlT_tmp_17 0x3
	mov m.MainControlT_stages_pdu_window m.MainControlT_tmp_15
	or m.MainControlT_stages_pdu_window m.MainControlT_tmp_17
	mov m.MainControlT_tmp_19 m.MainControlT_stages_pdu_cid_low
	shr m.MainControlT_tmp_19 0x5
	or m.MainControlT_stages_pdu_window m.MainControlT_tmp_19
	mov m.MainControlT_tmp_20 m.MainControlT_stages_pdu_cid_low
	and m.MainControlT_tmp_20 0x1F
	mov m.MainControlT_tmp_21 m.MainControlT_tmp_20
	xor m.MainControlT_tmp_21 0x18
	mov m.MainControlT_stages_pdu_slot_bit 0x1
	shl m.MainControlT_stages_pdu_slot_bit m.MainControlT_tmp_21
	mov m.MainControlT_stages_pdu_tenant_index m.local_metadata_tenant
	mov h.shim.notes 0x0
	jmpnv LABEL_FALSE_10 h.command
	table _tenant_lane_0
	mov m.MainControlT_stages_pdu_tag m.local_metadata_best_lane
	or m.MainControlT_stages_pdu_tag 0x1
	mov m.MainControlT_tmp_2 h.command.tag
	and m.MainControlT_tmp_2 0x1
	jmpneq LABEL_END_11 m.local_metadata_extension 0x1
	jmpeq LABEL_END_11 m.MainControlT_tmp_2 0x0
	jmpeq LABEL_END_12 h.command.tenant m.local_metadata_mark
	regadd _forged_tenants_0 m.MainControlT_stages_pdu_tenant_index 1
	LABEL_END_12 :	mov m.MainControlT_tmp h.command.tag
	and m.MainControlT_tmp 0x2
	jmpgt LABEL_TRUE_13 m.MainControlT_tmp m.local_metadata_best_lane
	jmp LABEL_END_13
	LABEL_TRUE_13 :	regadd _lowered_lanes_0 m.MainControlT_stages_pdu_tenant_index 1
	LABEL_END_13 :	and m.MainControlT_stages_pdu_tag h.command.tag
	mov m.MainControlT_tmp_1 h.command.tag
	and m.MainControlT_tmp_1 0x4
	jmpeq LABEL_END_11 m.MainControlT_tmp_1 0x0
	jmpneq LABEL_END_11 m.MainControlT_stages_pdu_cid_excess 0x0
	mov m.MainControlT_tmp_22 h.command.tag
	and m.MainControlT_tmp_22 0xC
	or m.MainControlT_stages_pdu_tag m.MainControlT_tmp_22
	regrd m.MainControlT_stages_pdu_running_slots stages_pdu_running m.MainControlT_stages_pdu_window
	mov m.MainControlT_tmp_44 m.MainControlT_stages_pdu_running_slots
	or m.MainControlT_tmp_44 m.MainControlT_stages_pdu_slot_bit
	regwr stages_pdu_running m.MainControlT_stages_pdu_window m.MainControlT_tmp_44
	mov m.MainControlT_tmp_0 m.MainControlT_stages_pdu_tag
	and m.MainControlT_tmp_0 0x8
	jmpeq LABEL_FALSE_15 m.MainControlT_tmp_0 0x0
	regwr stages_pdu_filling m.MainControlT_stages_pdu_window 0x0
	jmp LABEL_END_11
	LABEL_FALSE_15 :	regwr stages_pdu_filling m.MainControlT_stages_pdu_window 0x1
	LABEL_END_11 :	mov h.command.tenant m.local_metadata_mark
	mov h.command.tag m.MainControlT_stages_pdu_tag
	mov m.MainControlT_tmp_3 m.MainControlT_stages_pdu_tag
	and m.MainControlT_tmp_3 0x2
	jmpeq LABEL_FALSE_16 m.MainControlT_tmp_3 0x0
	regadd _latency_commands_0 m.MainControlT_stages_pdu_tenant_index 1
	mov m.local_metadata_verdict 0x2
	jmp LABEL_END_2
	LABEL_FALSE_16 :	regadd _throughput_commands_0 m.MainControlT_stages_pdu_tenant_index 1
	mov m.local_metadata_verdict 0x3
	jmp LABEL_END_2
	LABEL_FALSE_10 :	jmpneq LABEL_END_17 h.shim.event 0x0
	mov m.local_metadata_verdict 0x1
	LABEL_END_17 :	jmpeq LABEL_FALSE_18 m.MainControlT_stages_pdu_cid_excess 0x0
	jmp LABEL_END_2
	LABEL_FALSE_18 :	jmpneq LABEL_FALSE_19 h.shim.event 0x2
	regwr stages_pdu_running m.MainControlT_stages_pdu_window 0x0
	regwr stages_pdu_held m.MainControlT_stages_pdu_window 0x0
	regwr stages_pdu_filling m.MainControlT_stages_pdu_window 0x0
	jmp LABEL_END_2
	LABEL_FALSE_19 :	jmpeq LABEL_FALSE_20 m.local_metadata_extension 0x1
	jmp LABEL_END_2
	LABEL_FALSE_20 :	regrd m.MainControlT_stages_pdu_held_slots stages_pdu_held m.MainControlT_stages_pdu_window
	jmpneq LABEL_FALSE_21 h.shim.event 0x1
	jmpeq LABEL_END_2 m.MainControlT_stages_pdu_held_slots 0x0
	mov h.response.dw0 m.MainControlT_stages_pdu_held_slots
	mov h.response.dw1 0x1000000
	and h.response.cid_low 0xE0
	mov h.response.status 0x0
	regwr stages_pdu_held m.MainControlT_stages_pdu_window 0x0
	regadd _coalesced_responses_0 m.MainControlT_stages_pdu_tenant_index 1
	mov m.local_metadata_verdict 0x1
	jmp LABEL_END_2
	jmp LABEL_END_2
	LABEL_FALSE_21 :	regrd m.MainControlT_stages_pdu_running_slots stages_pdu_running m.MainControlT_stages_pdu_window
	mov m.MainControlT_tmp_4 m.MainControlT_stages_pdu_running_slots
	and m.MainControlT_tmp_4 m.MainControlT_stages_pdu_slot_bit
	jmpneq LABEL_END_2 h.shim.event 0x0
	jmpeq LABEL_END_2 m.MainControlT_tmp_4 0x0
	xor m.MainControlT_stages_pdu_running_slots m.MainControlT_stages_pdu_slot_bit
	regwr stages_pdu_running m.MainControlT_stages_pdu_window m.MainControlT_stages_pdu_running_slots
	regrd m.MainControlT_stages_pdu_is_filling stages_pdu_filling m.MainControlT_stages_pdu_window
	mov m.MainControlT_stages_pdu_unfinished m.MainControlT_stages_pdu_running_slots
	or m.MainControlT_stages_pdu_unfinished m.MainControlT_stages_pdu_is_filling
	table _coalescing_0
	jmpneq LABEL_FALSE_24 m.local_metadata_coalesce 0x1
	jmpneq LABEL_FALSE_24 h.response.status 0x0
	jmpneq LABEL_FALSE_24 h.response.dw0 0x0
	regadd _coalesced_commands_0 m.MainControlT_stages_pdu_tenant_index 1
	or m.MainControlT_stages_pdu_held_slots m.MainControlT_stages_pdu_slot_bit
	jmpneq LABEL_FALSE_25 m.MainControlT_stages_pdu_unfinished 0x0
	mov h.response.dw0 m.MainControlT_stages_pdu_held_slots
	mov h.response.dw1 0x1000000
	and h.response.cid_low 0xE0
	mov h.response.status 0x0
	regwr stages_pdu_held m.MainControlT_stages_pdu_window 0x0
	regadd _coalesced_responses_0 m.MainControlT_stages_pdu_tenant_index 1
	mov m.local_metadata_verdict 0x1
	jmp LABEL_END_2
	LABEL_FALSE_25 :	regwr stages_pdu_held m.MainControlT_stages_pdu_window m.MainControlT_stages_pdu_held_slots
	mov m.local_metadata_verdict 0x0
	jmp LABEL_END_2
	LABEL_FALSE_24 :	jmpneq LABEL_END_2 m.MainControlT_stages_pdu_unfinished 0x0
	jmpeq LABEL_END_2 m.MainControlT_stages_pdu_held_slots 0x0
	mov h.shim.notes 0x1
	jmp LABEL_END_2
	jmp LABEL_END_2
	jmp LABEL_END_2
	LABEL_FALSE_2 :	jmpeq LABEL_END_2 m.local_metadata_role 0x3
	mov m.local_metadata_verdict 0x4
	jmpnv LABEL_END_28 h.tcp
	jmpneq LABEL_FALSE_29 m.local_metadata_role 0x1
	mov m.local_metadata_host_tcp h.tcp.source
	mov m.local_metadata_target_tcp h.tcp.destination
	jmp LABEL_END_29
	LABEL_FALSE_29 :	mov m.local_metadata_host_tcp h.tcp.destination
	mov m.local_metadata_target_tcp h.tcp.source
	LABEL_END_29 :	table _listener_0
	LABEL_END_28 :	jmpneq LABEL_FALSE_30 m.local_metadata_verdict 0x4
	regadd _other_frames_0 m.local_metadata_port 1
	jmp LABEL_END_2
	LABEL_FALSE_30 :	jmpnv LABEL_FALSE_31 h.ipv4
	mov m.local_metadata_dscp h.ipv4.dscp_ecn
	shr m.local_metadata_dscp 0x2
	mov m.local_metadata_frame_bytes h.ipv4.total_length
	add m.local_metadata_frame_bytes 0xE
	jmp LABEL_END_31
	LABEL_FALSE_31 :	mov m.MainControlT_tmp_24 h.ipv6.version_class
	shr m.MainControlT_tmp_24 0x6
	mov m.MainControlT_tmp_25 m.MainControlT_tmp_24
	and m.MainControlT_tmp_25 0x3F
	mov m.MainControlT_tmp_26 m.MainControlT_tmp_25
	and m.MainControlT_tmp_26 0xFF
	mov m.MainControlT_tmp_27 m.MainControlT_tmp_26
	and m.MainControlT_tmp_27 0xFF
	mov m.MainControlT_tmp_28 m.MainControlT_tmp_27
	and m.MainControlT_tmp_28 0xFF
	mov m.local_metadata_dscp m.MainControlT_tmp_28
	mov m.local_metadata_frame_bytes h.ipv6.payload_length
	add m.local_metadata_frame_bytes 0x36
	LABEL_END_31 :	jmpnv LABEL_END_32 h.vlan
	add m.local_metadata_frame_bytes 0x4
	LABEL_END_32 :	mov m.MainControlT_stages_wire_classify_hasReturned 0
	mov m.local_metadata_lane 0x3
	jmpnv LABEL_FALSE_33 h.ipv4
	jmpneq LABEL_FALSE_34 m.local_metadata_role 0x1
	mov m.local_metadata_host_v4 h.ipv4.source
	mov m.local_metadata_target_v4 h.ipv4.destination
	jmp LABEL_END_34
	LABEL_FALSE_34 :	mov m.local_metadata_host_v4 h.ipv4.destination
	mov m.local_metadata_target_v4 h.ipv4.source
	LABEL_END_34 :	mov m.Laneway__flow_v4_1_local_metadata_host_v4 m.local_metadata_host_v4
	mov m.Laneway__flow_v4_1_local_metadata_target_v4 m.local_metadata_target_v4
	mov m.Laneway__flow_v4_1_local_metadata_host_tcp m.local_metadata_host_tcp
	mov m.Laneway__flow_v4_1_local_metadata_target_tcp m.local_metadata_target_tcp
	table _flow_v4_1
	jmpnh LABEL_FALSE_35
	mov m.MainControlT_stages_wire_classify_hasReturned 1
	jmp LABEL_END_33
	LABEL_FALSE_35 :	table _subnet_v4_1
	jmpnh LABEL_END_33
	mov m.MainControlT_stages_wire_classify_hasReturned 1
	jmp LABEL_END_33
	LABEL_FALSE_33 :	jmpneq LABEL_FALSE_37 m.local_metadata_role 0x1
	mov m.local_metadata_host_high h.ipv6.source_high
	mov m.local_metadata_host_low h.ipv6.source_low
	mov m.local_metadata_target_high h.ipv6.destination_high
	mov m.local_metadata_target_low h.ipv6.destination_low
	jmp LABEL_END_37
	LABEL_FALSE_37 :	mov m.local_metadata_host_high h.ipv6.destination_high
	mov m.local_metadata_host_low h.ipv6.destination_low
	mov m.local_metadata_target_high h.ipv6.source_high
	mov m.local_metadata_target_low h.ipv6.source_low
	LABEL_END_37 :	table _flow_v6_1
	jmpnh LABEL_FALSE_38
	mov m.MainControlT_stages_wire_classify_hasReturned 1
	jmp LABEL_END_33
	LABEL_FALSE_38 :	table _subnet_v6_long_1
	jmpnh LABEL_FALSE_39
	mov m.MainControlT_stages_wire_classify_hasReturned 1
	jmp LABEL_END_33
	LABEL_FALSE_39 :	table _subnet_v6_1
	jmpnh LABEL_END_33
	mov m.MainControlT_stages_wire_classify_hasReturned 1
	LABEL_END_33 :	jmpneq LABEL_FALSE_41 m.MainControlT_stages_wire_classify_hasReturned 0x1
	jmp LABEL_END_41
	LABEL_FALSE_41 :	jmpnv LABEL_END_41 h.vlan
	mov m.local_metadata_vlan h.vlan.priority_id
	and m.local_metadata_vlan 0xFFF
	table _vlan_1
	jmpnh LABEL_END_41
	mov m.MainControlT_stages_wire_classify_hasReturned 1
	LABEL_END_41 :	jmpneq LABEL_FALSE_44 m.MainControlT_stages_wire_classify_hasReturned 0x1
	jmp LABEL_END_44
	LABEL_FALSE_44 :	mov m.Laneway__trusted_dscp_1_local_metadata_port m.local_metadata_port
	mov m.Laneway__trusted_dscp_1_local_metadata_dscp m.local_metadata_dscp
	table _trusted_dscp_1
	LABEL_END_44 :	mov m.MainControlT_stages_wire_tenant_index m.local_metadata_tenant
	meter _tenant_rate_0 m.MainControlT_stages_wire_tenant_index m.local_metadata_frame_bytes 0x0 m.MainControlT_stages_wire_rotated
	jmpneq LABEL_FALSE_45 m.MainControlT_stages_wire_rotated 0x0
	mov m.local_metadata_colour 0x0
	jmp LABEL_END_45
	LABEL_FALSE_45 :	jmpneq LABEL_FALSE_46 m.MainControlT_stages_wire_rotated 0x1
	mov m.local_metadata_colour 0x1
	jmp LABEL_END_45
	LABEL_FALSE_46 :	mov m.local_metadata_colour 0x2
	LABEL_END_45 :	jmpeq LABEL_END_47 m.local_metadata_colour 0x0
	regadd _over_rate_frames_0 m.MainControlT_stages_wire_tenant_index 1
	LABEL_END_47 :	table _marking_0
	jmpneq LABEL_FALSE_48 m.local_metadata_verdict 0x0
	jmp LABEL_END_2
	LABEL_FALSE_48 :	jmpneq LABEL_FALSE_49 m.local_metadata_verdict 0x2
	regadd _latency_frames_0_packets m.MainControlT_stages_wire_tenant_index 1
	regadd _latency_frames_0_bytes m.MainControlT_stages_wire_tenant_index m.local_metadata_frame_bytes
	jmp LABEL_END_49
	LABEL_FALSE_49 :	regadd _throughput_frames_0_packets m.MainControlT_stages_wire_tenant_index 1
	regadd _throughput_frames_0_bytes m.MainControlT_stages_wire_tenant_index m.local_metadata_frame_bytes
	jmpneq LABEL_END_49 m.local_metadata_lane 0x2
	regadd _demoted_frames_0 m.MainControlT_stages_wire_tenant_index 1
	LABEL_END_49 :	jmpnv LABEL_FALSE_51 h.ipv4
	mov m.MainControlT_tmp_30 m.local_metadata_dscp
	shl m.MainControlT_tmp_30 0x2
	mov m.MainControlT_tmp_31 h.ipv4.dscp_ecn
	and m.MainControlT_tmp_31 0x3
	mov m.MainControlT_stages_wire_dscp_ecn m.MainControlT_tmp_30
	or m.MainControlT_stages_wire_dscp_ecn m.MainControlT_tmp_31
	jmpeq LABEL_END_2 m.MainControlT_stages_wire_dscp_ecn h.ipv4.dscp_ecn
	mov m.MainControlT_tmp_33 h.ipv4.checksum
	xor m.MainControlT_tmp_33 0xFFFF
	mov m.MainControlT_stages_wire_sum m.MainControlT_tmp_33
	add m.MainControlT_stages_wire_sum m.MainControlT_stages_wire_dscp_ecn
	mov m.MainControlT_tmp_36 h.ipv4.dscp_ecn
	xor m.MainControlT_tmp_36 0xFFFF
	add m.MainControlT_stages_wire_sum m.MainControlT_tmp_36
	jmpgt LABEL_TRUE_53 m.MainControlT_stages_wire_sum 0xFFFF
	jmp LABEL_END_53
	LABEL_TRUE_53 :	add m.MainControlT_stages_wire_sum 0xFFFF0001
	LABEL_END_53 :	jmpgt LABEL_TRUE_54 m.MainControlT_stages_wire_sum 0xFFFF
	jmp LABEL_END_54
	LABEL_TRUE_54 :	add m.MainControlT_stages_wire_sum 0xFFFF0001
	LABEL_END_54 :	mov m.MainControlT_tmp_37 m.MainControlT_stages_wire_sum
	xor m.MainControlT_tmp_37 0xFFFF
	mov m.MainControlT_tmp_38 m.MainControlT_tmp_37
	and m.MainControlT_tmp_38 0xFFFF
	mov m.MainControlT_tmp_39 m.MainControlT_tmp_38
	and m.MainControlT_tmp_39 0xFFFF
	mov m.MainControlT_tmp_40 m.MainControlT_tmp_39
	and m.MainControlT_tmp_40 0xFFFF
	mov h.ipv4.checksum m.MainControlT_tmp_40
	mov h.ipv4.dscp_ecn m.MainControlT_stages_wire_dscp_ecn
	jmp LABEL_END_2
	jmp LABEL_END_2
	LABEL_FALSE_51 :	mov m.MainControlT_tmp_41 h.ipv6.version_class
	and m.MainControlT_tmp_41 0xF03F
	mov m.MainControlT_tmp_43 m.local_metadata_dscp
	shl m.MainControlT_tmp_43 0x6
	mov h.ipv6.version_class m.MainControlT_tmp_41
	or h.ipv6.version_class m.MainControlT_tmp_43
	LABEL_END_2 :	jmpneq LABEL_FALSE_55 m.local_metadata_verdict 0x0
	jmp LABEL_END_1
	LABEL_FALSE_55 :	jmpeq LABEL_FALSE_56 m.local_metadata_port 0x0
	mov m.Laneway__steering_local_metadata_port m.local_metadata_port
	mov m.Laneway__steering_local_metadata_verdict m.local_metadata_verdict
	table _steering
	jmpnh LABEL_FALSE_57
	jmp LABEL_END_1
	LABEL_FALSE_57 :	mov m.local_metadata_verdict 0x0
	jmp LABEL_END_1
	LABEL_FALSE_56 :	jmpneq LABEL_FALSE_58 m.local_metadata_verdict 0x3
	mov m.pna_main_output_metadata_output_port 0x2
	mov m.local_metadata_egress_queue 0x0
	jmp LABEL_END_1
	LABEL_FALSE_58 :	jmpneq LABEL_FALSE_59 m.local_metadata_verdict 0x2
	mov m.pna_main_output_metadata_output_port 0x1
	mov m.local_metadata_egress_queue 0x0
	jmp LABEL_END_1
	LABEL_FALSE_59 :	mov m.pna_main_output_metadata_output_port 0x0
	mov m.local_metadata_egress_queue 0x0
	LABEL_END_1 :	jmpneq LABEL_END_60 m.local_metadata_verdict 0x0
	drop
	LABEL_END_60 :	mov m.pna_main_output_metadata_class_of_service m.local_metadata_egress_queue
	emit h.ethernet
	emit h.vlan
	emit h.ipv4
	emit h.ipv4_options
	emit h.ipv6
	emit h.tcp
	emit h.shim
	emit h.pdu
	emit h.command
	emit h.response
	tx m.pna_main_output_metadata_output_port
}


