



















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

struct _classify_1_arg_t {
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
	bit<16> local_metadata__port0
	bit<8> local_metadata__role1
	bit<8> local_metadata__verdict2
	bit<8> local_metadata__egress_queue4
	bit<16> local_metadata__tenant5
	bit<8> local_metadata__mark6
	bit<8> local_metadata__extension7
	bit<8> local_metadata__best_lane8
	bit<8> local_metadata__coalesce9
	bit<32> local_metadata__flow_host_v410
	bit<32> local_metadata__flow_target_v411
	bit<16> local_metadata__flow_host_tcp12
	bit<16> local_metadata__flow_target_tcp13
	bit<64> local_metadata__flow_host_high14
	bit<64> local_metadata__flow_host_low15
	bit<64> local_metadata__flow_target_high16
	bit<64> local_metadata__flow_target_low17
	bit<16> local_metadata__flow_port18
	bit<8> local_metadata__flow_dscp19
	bit<16> local_metadata__flow_vlan20
	bit<32> local_metadata__flow_frame_bytes21
	bit<16> local_metadata__flow_tenant23
	bit<8> local_metadata__flow_lane24
	bit<8> local_metadata__flow_colour25
	bit<8> local_metadata__flow_granted_lane26
	bit<32> pna_main_output_metadata_output_port
	bit<16> Laneway__steering_local_metadata__port0
	bit<8> Laneway__steering_local_metadata__verdict2
	bit<8> MainParserT_parser_tmp
	bit<8> MainParserT_parser_tmp_0
	bit<32> MainParserT_parser_tmp_3
	bit<32> MainParserT_parser_tmp_4
	bit<16> MainControlT_tmp
	bit<8> MainControlT_tmp_0
	bit<8> MainControlT_tmp_1
	bit<8> MainControlT_tmp_2
	bit<8> MainControlT_tmp_3
	bit<8> MainControlT_tmp_4
	bit<8> MainControlT_tmp_5
	bit<8> MainControlT_tmp_6
	bit<32> MainControlT_tmp_8
	bit<32> MainControlT_tmp_9
	bit<32> MainControlT_tmp_10
	bit<32> MainControlT_tmp_12
	bit<16> MainControlT_tmp_13
	bit<32> MainControlT_tmp_15
	bit<32> MainControlT_tmp_17
	bit<32> MainControlT_tmp_19
	bit<32> MainControlT_tmp_21
	bit<8> MainControlT_tmp_22
	bit<8> MainControlT_tmp_23
	bit<8> MainControlT_tmp_24
	bit<8> MainControlT_tmp_25
	bit<8> MainControlT_tmp_26
	bit<16> MainControlT_tmp_29
	bit<16> MainControlT_tmp_30
	bit<16> MainControlT_tmp_31
	bit<8> MainControlT_tmp_34
	bit<8> MainControlT_tmp_35
	bit<32> MainControlT_tmp_37
	bit<32> MainControlT_tmp_40
	bit<32> MainControlT_tmp_41
	bit<32> MainControlT_tmp_42
	bit<32> MainControlT_tmp_43
	bit<32> MainControlT_tmp_44
	bit<16> MainControlT_tmp_45
	bit<8> MainControlT_tmp_46
	bit<8> MainControlT_tmp_47
	bit<16> MainControlT_tmp_50
	bit<16> MainControlT_tmp_51
	bit<8> MainControlT_stages_pdu_step
	bit<8> MainControlT_stages_pdu_running_access
	bit<8> MainControlT_stages_pdu_filling_access
	bit<8> MainControlT_stages_pdu_held_access
	bit<32> MainControlT_stages_pdu_running_slots
	bit<32> MainControlT_stages_pdu_is_filling
	bit<32> MainControlT_stages_pdu_held_slots
	bit<8> MainControlT_stages_pdu_cid_high
	bit<8> MainControlT_stages_pdu_cid_low
	bit<8> MainControlT_stages_pdu_bound
	bit<8> MainControlT_stages_pdu_tag
	bit<32> MainControlT_stages_pdu_window
	bit<32> MainControlT_stages_pdu_slot_bit
	bit<32> MainControlT_stages_pdu_own_slot
	bit<32> MainControlT_stages_pdu_other_slots
	bit<8> MainControlT_stages_pdu_releasing
	bit<32> MainControlT_stages_pdu_running_after
	bit<32> MainControlT_stages_pdu_filling_after
	bit<32> MainControlT_stages_pdu_held_after
	bit<32> MainControlT_stages_wire_wire_rotated
	bit<8> MainControlT_stages_wire_wire_classify_found
	bit<8> MainControlT_stages_wire_rewrite_dscp_dscp_ecn
	bit<32> MainControlT_stages_wire_rewrite_dscp_sum
	bit<16> tmpMask
	bit<16> tmpMask_0
	bit<8> tmpMask_1
	bit<8> tmpMask_2
	bit<32> MainParserT_parser_tmp_4_extract_tmp
}
metadata instanceof metadata_t

regarray stages_pdu_running_cells size 0x80000 initval 0
regarray stages_pdu_filling_cells size 0x80000 initval 0
regarray stages_pdu_held_cells size 0x80000 initval 0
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
	mov m.local_metadata__tenant5 t.tenant
	mov m.local_metadata__mark6 t.mark
	mov m.local_metadata__extension7 t.extension
	return
}

action _latency args none {
	mov m.local_metadata__best_lane8 0x2
	return
}

action _throughput args none {
	mov m.local_metadata__best_lane8 0x0
	return
}

action _coalesce args none {
	mov m.local_metadata__coalesce9 0x1
	return
}

action _report_each args none {
	mov m.local_metadata__coalesce9 0x0
	return
}

action _classify args instanceof _classify_arg_t {
	mov m.local_metadata__flow_tenant23 t.tenant
	mov m.local_metadata__flow_lane24 t.lane
	return
}

action _classify_0 args instanceof _classify_0_arg_t {
	mov m.local_metadata__flow_tenant23 t.tenant
	mov m.local_metadata__flow_lane24 t.lane
	return
}

action _classify_1 args instanceof _classify_1_arg_t {
	mov m.local_metadata__flow_tenant23 t.tenant
	mov m.local_metadata__flow_lane24 t.lane
	return
}

action _classify_3 args instanceof _classify_3_arg_t {
	mov m.local_metadata__flow_tenant23 t.tenant
	mov m.local_metadata__flow_lane24 t.lane
	return
}

action _classify_4 args instanceof _classify_4_arg_t {
	mov m.local_metadata__flow_tenant23 t.tenant
	mov m.local_metadata__flow_lane24 t.lane
	return
}

action _classify_5 args instanceof _classify_5_arg_t {
	mov m.local_metadata__flow_tenant23 t.tenant
	mov m.local_metadata__flow_lane24 t.lane
	return
}

action _classify_6 args instanceof _classify_6_arg_t {
	mov m.local_metadata__flow_tenant23 t.tenant
	mov m.local_metadata__flow_lane24 t.lane
	return
}

action _mark args instanceof _mark_arg_t {
	mov m.local_metadata__flow_granted_lane26 t.lane
	mov m.local_metadata__flow_dscp19 t.dscp
	return
}

action _discard args none {
	mov m.local_metadata__flow_granted_lane26 0x0
	return
}

action _nvme_tcp args none {
	mov m.local_metadata__verdict2 0x3
	return
}

action _hosts_0 args none {
	mov m.local_metadata__role1 0x1
	return
}

action _target_0 args none {
	mov m.local_metadata__role1 0x2
	return
}

action _pdus_0 args none {
	mov m.local_metadata__role1 0x3
	return
}

action _send_0 args instanceof _send_0_arg_t {
	mov m.pna_main_output_metadata_output_port t.port
	mov m.local_metadata__egress_queue4 t.queue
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
		m.local_metadata__tenant5 exact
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
		m.local_metadata__tenant5 exact
	}
	actions {
		_coalesce
		_report_each
	}
	default_action _report_each args none const
	size 0x1001
}


table _flow_v4_2 {
	key {
		m.local_metadata__flow_host_v410 exact
		m.local_metadata__flow_target_v411 exact
		m.local_metadata__flow_host_tcp12 exact
		m.local_metadata__flow_target_tcp13 exact
	}
	actions {
		_classify
		NoAction @defaultonly
	}
	default_action NoAction args none const
	size 0x4000
}


table _flow_v6_2 {
	key {
		m.local_metadata__flow_host_high14 exact
		m.local_metadata__flow_host_low15 exact
		m.local_metadata__flow_target_high16 exact
		m.local_metadata__flow_target_low17 exact
		m.local_metadata__flow_host_tcp12 exact
		m.local_metadata__flow_target_tcp13 exact
	}
	actions {
		_classify_0
		NoAction @defaultonly
	}
	default_action NoAction args none const
	size 0x4000
}


table _subnet_v4_2 {
	key {
		m.local_metadata__flow_host_v410 lpm
	}
	actions {
		_classify_1
		NoAction @defaultonly
	}
	default_action NoAction args none const
	size 0x1000
}


table _subnet_v6_long_2 {
	key {
		m.local_metadata__flow_host_high14 exact
		m.local_metadata__flow_host_low15 lpm
	}
	actions {
		_classify_3
		NoAction @defaultonly
	}
	default_action NoAction args none const
	size 0x1000
}


table _subnet_v6_2 {
	key {
		m.local_metadata__flow_host_high14 lpm
	}
	actions {
		_classify_4
		NoAction @defaultonly
	}
	default_action NoAction args none const
	size 0x1000
}


table _vlan_2 {
	key {
		m.local_metadata__flow_vlan20 exact
	}
	actions {
		_classify_5
		NoAction @defaultonly
	}
	default_action NoAction args none const
	size 0x1000
}


table _trusted_dscp_2 {
	key {
		m.local_metadata__flow_port18 exact
		m.local_metadata__flow_dscp19 exact
	}
	actions {
		_classify_6
		NoAction @defaultonly
	}
	default_action NoAction args none const
	size 0x1000
}


table _marking_1 {
	key {
		m.local_metadata__flow_lane24 exact
		m.local_metadata__flow_colour25 exact
	}
	actions {
		_mark
		_discard
		NoAction @defaultonly
	}
	default_action NoAction args none const
	size 0x8
}


table _listener_0 {
	key {
		m.local_metadata__flow_target_tcp13 exact
	}
	actions {
		_nvme_tcp
		NoAction @defaultonly
	}
	default_action NoAction args none const
	size 0x40
}


table _port_role {
	key {
		m.local_metadata__port0 exact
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
		m.Laneway__steering_local_metadata__port0 exact
		m.Laneway__steering_local_metadata__verdict2 exact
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
	jmpneq PARSE_ACCEPT h.ipv6.next_header 0x6
	mov m.tmpMask h.ipv6.version_class
	and m.tmpMask 0xF000
	jmpneq PARSE_ACCEPT m.tmpMask 0x6000
	jmp PARSE_PARSE_TCP
	jmp PARSE_ACCEPT
	PARSE_PARSE_IPV4 :	extract h.ipv4
	jmpneq PARSE_ACCEPT h.ipv4.protocol 0x6
	mov m.tmpMask_0 h.ipv4.flags_offset
	and m.tmpMask_0 0x3FFF
	jmpneq PARSE_ACCEPT m.tmpMask_0 0x0
	jmp PARSE_CHECK_IPV4_LENGTH
	jmp PARSE_ACCEPT
	PARSE_CHECK_IPV4_LENGTH :	jmpeq PARSE_PARSE_TCP h.ipv4.version_length 0x45
	mov m.tmpMask_1 h.ipv4.version_length
	and m.tmpMask_1 0xFE
	jmpeq PARSE_PARSE_IPV4_OPTIONS m.tmpMask_1 0x46
	mov m.tmpMask_2 h.ipv4.version_length
	and m.tmpMask_2 0xF8
	jmpeq PARSE_PARSE_IPV4_OPTIONS m.tmpMask_2 0x48
	jmp PARSE_ACCEPT
	PARSE_PARSE_IPV4_OPTIONS :	mov m.MainParserT_parser_tmp h.ipv4.version_length
	and m.MainParserT_parser_tmp 0xF
	mov m.MainParserT_parser_tmp_0 m.MainParserT_parser_tmp
	and m.MainParserT_parser_tmp_0 0xF
	mov m.MainParserT_parser_tmp_3 m.MainParserT_parser_tmp_0
	add m.MainParserT_parser_tmp_3 0xFFFFFFFB
	mov m.MainParserT_parser_tmp_4 m.MainParserT_parser_tmp_3
	shl m.MainParserT_parser_tmp_4 0x5
	mov m.MainParserT_parser_tmp_4_extract_tmp m.MainParserT_parser_tmp_4
	shr m.MainParserT_parser_tmp_4_extract_tmp 0x3
	extract h.ipv4_options m.MainParserT_parser_tmp_4_extract_tmp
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
	PARSE_ACCEPT :	mov m.MainControlT_tmp_8 m.pna_main_input_metadata_input_port
	and m.MainControlT_tmp_8 0xFFFF
	mov m.MainControlT_tmp_9 m.MainControlT_tmp_8
	and m.MainControlT_tmp_9 0xFFFF
	mov m.MainControlT_tmp_10 m.MainControlT_tmp_9
	and m.MainControlT_tmp_10 0xFFFF
	mov m.local_metadata__port0 m.MainControlT_tmp_10
	mov m.local_metadata__verdict2 0x0
	jmpneq LABEL_FALSE m.local_metadata__port0 0x0
	mov m.local_metadata__role1 0x3
	jmp LABEL_END
	LABEL_FALSE :	table _port_role
	jmpnh LABEL_FALSE_0
	jmp LABEL_END
	LABEL_FALSE_0 :	mov m.local_metadata__role1 0x0
	LABEL_END :	jmpneq LABEL_FALSE_1 m.local_metadata__role1 0x3
	jmpnv LABEL_END_1 h.shim
	mov m.MainControlT_stages_pdu_step 0x0
	mov m.MainControlT_stages_pdu_running_access 0x0
	mov m.MainControlT_stages_pdu_filling_access 0x0
	mov m.MainControlT_stages_pdu_held_access 0x0
	mov m.MainControlT_stages_pdu_running_slots 0x0
	mov m.MainControlT_stages_pdu_is_filling 0x0
	mov m.MainControlT_stages_pdu_held_slots 0x0
	jmpnv LABEL_FALSE_3 h.command
	mov m.MainControlT_stages_pdu_cid_high h.command.cid_high
	mov m.MainControlT_stages_pdu_cid_low h.command.cid_low
	jmp LABEL_END_3
	LABEL_FALSE_3 :	mov m.MainControlT_stages_pdu_cid_high h.response.cid_high
	mov m.MainControlT_stages_pdu_cid_low h.response.cid_low
	LABEL_END_3 :	mov m.local_metadata__tenant5 0x0
	mov m.local_metadata__extension7 0x0
	mov m.MainControlT_stages_pdu_bound 0
	mov m.MainControlT_tmp h.shim.queue
	and m.MainControlT_tmp 0xC000
	jmpneq LABEL_END_4 m.MainControlT_tmp 0x0
	table _queue_tenant_0
	jmpnh LABEL_END_4
	mov m.MainControlT_stages_pdu_bound 1
	LABEL_END_4 :	jmpneq LABEL_FALSE_6 h.shim.event 0x3
	jmpnv LABEL_FALSE_6 h.response
	mov m.MainControlT_tmp_12 m.local_metadata__tenant5
	shl m.MainControlT_tmp_12 0x18
	mov m.MainControlT_tmp_13 m.local_metadata__tenant5
	and m.MainControlT_tmp_13 0xFF00
	mov m.MainControlT_tmp_15 m.MainControlT_tmp_13
	shl m.MainControlT_tmp_15 0x8
	mov h.response.dw0 m.MainControlT_tmp_12
	or h.response.dw0 m.MainControlT_tmp_15
	jmpneq LABEL_FALSE_7 m.local_metadata__extension7 0x1
	mov h.response.dw1 0x1000000
	jmp LABEL_END_7
	LABEL_FALSE_7 :	mov h.response.dw1 0x0
	LABEL_END_7 :	mov m.local_metadata__verdict2 0x1
	jmp LABEL_END_6
	LABEL_FALSE_6 :	jmpneq LABEL_FALSE_8 m.MainControlT_stages_pdu_bound 0x1
	jmpnv LABEL_FALSE_8 h.command
	mov h.shim.notes 0x0
	table _tenant_lane_0
	mov m.MainControlT_tmp_4 h.command.tag
	and m.MainControlT_tmp_4 0x1
	jmpneq LABEL_FALSE_9 m.local_metadata__extension7 0x1
	jmpeq LABEL_FALSE_9 m.MainControlT_tmp_4 0x0
	jmpeq LABEL_END_10 h.command.tenant m.local_metadata__mark6
	regadd _forged_tenants_0 m.local_metadata__tenant5 1
	LABEL_END_10 :	mov m.MainControlT_tmp_0 h.command.tag
	and m.MainControlT_tmp_0 0x2
	jmpeq LABEL_END_11 m.MainControlT_tmp_0 0x0
	jmpneq LABEL_END_11 m.local_metadata__best_lane8 0x0
	regadd _lowered_lanes_0 m.local_metadata__tenant5 1
	LABEL_END_11 :	mov m.MainControlT_tmp_2 h.command.tag
	and m.MainControlT_tmp_2 0x4
	mov m.MainControlT_tmp_3 h.command.cid_high
	and m.MainControlT_tmp_3 0xFC
	jmpeq LABEL_FALSE_12 m.MainControlT_tmp_2 0x0
	jmpneq LABEL_FALSE_12 m.MainControlT_tmp_3 0x0
	mov m.MainControlT_stages_pdu_tag h.command.tag
	and m.MainControlT_stages_pdu_tag 0xF
	mov m.MainControlT_stages_pdu_step 0x1
	mov m.MainControlT_stages_pdu_running_access 0x2
	mov m.MainControlT_tmp_1 h.command.tag
	and m.MainControlT_tmp_1 0x8
	jmpeq LABEL_FALSE_13 m.MainControlT_tmp_1 0x0
	mov m.MainControlT_stages_pdu_filling_access 0x4
	jmp LABEL_END_9
	LABEL_FALSE_13 :	mov m.MainControlT_stages_pdu_filling_access 0x2
	jmp LABEL_END_9
	LABEL_FALSE_12 :	mov m.MainControlT_stages_pdu_tag h.command.tag
	and m.MainControlT_stages_pdu_tag 0x3
	jmp LABEL_END_9
	LABEL_FALSE_9 :	mov m.MainControlT_stages_pdu_tag 0x3
	LABEL_END_9 :	mov h.command.tenant m.local_metadata__mark6
	mov m.MainControlT_tmp_5 m.MainControlT_stages_pdu_tag
	and m.MainControlT_tmp_5 0x2
	jmpeq LABEL_FALSE_14 m.MainControlT_tmp_5 0x0
	jmpeq LABEL_FALSE_14 m.local_metadata__best_lane8 0x0
	mov h.command.tag m.MainControlT_stages_pdu_tag
	regadd _latency_commands_0 m.local_metadata__tenant5 1
	mov m.local_metadata__verdict2 0x2
	jmp LABEL_END_6
	LABEL_FALSE_14 :	mov h.command.tag m.MainControlT_stages_pdu_tag
	and h.command.tag 0xFD
	regadd _throughput_commands_0 m.local_metadata__tenant5 1
	mov m.local_metadata__verdict2 0x3
	jmp LABEL_END_6
	LABEL_FALSE_8 :	jmpneq LABEL_END_6 m.MainControlT_stages_pdu_bound 0x1
	jmpnv LABEL_END_6 h.response
	mov h.shim.notes 0x0
	jmpneq LABEL_END_16 h.shim.event 0x0
	mov m.local_metadata__verdict2 0x1
	LABEL_END_16 :	mov m.MainControlT_tmp_6 h.response.cid_high
	and m.MainControlT_tmp_6 0xFC
	jmpneq LABEL_END_6 m.MainControlT_tmp_6 0x0
	jmpneq LABEL_FALSE_18 h.shim.event 0x2
	mov m.MainControlT_stages_pdu_step 0x4
	mov m.MainControlT_stages_pdu_running_access 0x4
	mov m.MainControlT_stages_pdu_filling_access 0x4
	jmp LABEL_END_6
	LABEL_FALSE_18 :	jmpneq LABEL_FALSE_19 m.local_metadata__extension7 0x1
	jmpneq LABEL_FALSE_19 h.shim.event 0x1
	mov m.MainControlT_stages_pdu_step 0x3
	jmp LABEL_END_6
	LABEL_FALSE_19 :	jmpneq LABEL_END_6 m.local_metadata__extension7 0x1
	jmpneq LABEL_END_6 h.shim.event 0x0
	mov m.MainControlT_stages_pdu_step 0x2
	mov m.MainControlT_stages_pdu_running_access 0x3
	mov m.MainControlT_stages_pdu_filling_access 0x1
	table _coalescing_0
	jmpeq LABEL_FALSE_21 h.response.status 0x0
	mov m.local_metadata__coalesce9 0x0
	jmp LABEL_END_6
	LABEL_FALSE_21 :	jmpeq LABEL_END_6 h.response.dw0 0x0
	mov m.local_metadata__coalesce9 0x0
	LABEL_END_6 :	jmpeq LABEL_END_1 m.MainControlT_stages_pdu_step 0x0
	mov m.MainControlT_tmp_17 h.shim.queue
	shl m.MainControlT_tmp_17 0x5
	mov m.MainControlT_tmp_19 m.MainControlT_stages_pdu_cid_high
	shl m.MainControlT_tmp_19 0x3
	mov m.MainControlT_stages_pdu_window m.MainControlT_tmp_17
	or m.MainControlT_stages_pdu_window m.MainControlT_tmp_19
	mov m.MainControlT_tmp_21 m.MainControlT_stages_pdu_cid_low
	shr m.MainControlT_tmp_21 0x5
	or m.MainControlT_stages_pdu_window m.MainControlT_tmp_21
	mov m.MainControlT_tmp_22 m.MainControlT_stages_pdu_cid_low
	and m.MainControlT_tmp_22 0x1F
	mov m.MainControlT_tmp_23 m.MainControlT_tmp_22
	xor m.MainControlT_tmp_23 0x18
	mov m.MainControlT_stages_pdu_slot_bit 0x1
	shl m.MainControlT_stages_pdu_slot_bit m.MainControlT_tmp_23
	jmpeq LABEL_END_24 m.MainControlT_stages_pdu_running_access 0x0
	regrd m.MainControlT_stages_pdu_running_slots stages_pdu_running_cells m.MainControlT_stages_pdu_window
	mov m.MainControlT_stages_pdu_running_after m.MainControlT_stages_pdu_running_slots
	or m.MainControlT_stages_pdu_running_after m.MainControlT_stages_pdu_slot_bit
	jmpneq LABEL_FALSE_25 m.MainControlT_stages_pdu_running_access 0x3
	xor m.MainControlT_stages_pdu_running_after m.MainControlT_stages_pdu_slot_bit
	jmp LABEL_END_25
	LABEL_FALSE_25 :	jmpneq LABEL_END_25 m.MainControlT_stages_pdu_running_access 0x4
	mov m.MainControlT_stages_pdu_running_after 0x0
	LABEL_END_25 :	jmpeq LABEL_END_24 m.MainControlT_stages_pdu_running_access 0x1
	regwr stages_pdu_running_cells m.MainControlT_stages_pdu_window m.MainControlT_stages_pdu_running_after
	LABEL_END_24 :	jmpeq LABEL_END_28 m.MainControlT_stages_pdu_filling_access 0x0
	regrd m.MainControlT_stages_pdu_is_filling stages_pdu_filling_cells m.MainControlT_stages_pdu_window
	mov m.MainControlT_stages_pdu_filling_after m.MainControlT_stages_pdu_is_filling
	or m.MainControlT_stages_pdu_filling_after m.MainControlT_stages_pdu_slot_bit
	jmpneq LABEL_FALSE_29 m.MainControlT_stages_pdu_filling_access 0x3
	xor m.MainControlT_stages_pdu_filling_after m.MainControlT_stages_pdu_slot_bit
	jmp LABEL_END_29
	LABEL_FALSE_29 :	jmpneq LABEL_END_29 m.MainControlT_stages_pdu_filling_access 0x4
	mov m.MainControlT_stages_pdu_filling_after 0x0
	LABEL_END_29 :	jmpeq LABEL_END_28 m.MainControlT_stages_pdu_filling_access 0x1
	regwr stages_pdu_filling_cells m.MainControlT_stages_pdu_window m.MainControlT_stages_pdu_filling_after
	LABEL_END_28 :	mov m.MainControlT_stages_pdu_own_slot m.MainControlT_stages_pdu_running_slots
	and m.MainControlT_stages_pdu_own_slot m.MainControlT_stages_pdu_slot_bit
	mov m.MainControlT_stages_pdu_other_slots m.MainControlT_stages_pdu_running_slots
	xor m.MainControlT_stages_pdu_other_slots m.MainControlT_stages_pdu_slot_bit
	jmpeq LABEL_TRUE_32 m.MainControlT_stages_pdu_step 0x3
	jmpeq LABEL_TRUE_32 m.MainControlT_stages_pdu_step 0x4
	jmpneq LABEL_END_32 m.MainControlT_stages_pdu_step 0x2
	jmpeq LABEL_END_32 m.MainControlT_stages_pdu_own_slot 0x0
	jmpneq LABEL_END_35 m.local_metadata__coalesce9 0x1
	regadd _coalesced_commands_0 m.local_metadata__tenant5 1
	LABEL_END_35 :	jmpeq LABEL_FALSE_36 m.MainControlT_stages_pdu_other_slots 0x0
	jmpneq LABEL_END_32 m.local_metadata__coalesce9 0x1
	mov m.MainControlT_stages_pdu_held_access 0x2
	mov m.local_metadata__verdict2 0x0
	jmp LABEL_END_32
	jmp LABEL_END_32
	LABEL_FALSE_36 :	jmpeq LABEL_FALSE_38 m.MainControlT_stages_pdu_is_filling 0x0
	jmpneq LABEL_END_32 m.local_metadata__coalesce9 0x1
	mov m.MainControlT_stages_pdu_held_access 0x2
	mov m.local_metadata__verdict2 0x0
	jmp LABEL_END_32
	jmp LABEL_END_32
	LABEL_FALSE_38 :	jmpneq LABEL_FALSE_40 m.local_metadata__coalesce9 0x1
	mov m.MainControlT_stages_pdu_held_access 0x4
	jmp LABEL_END_32
	LABEL_FALSE_40 :	mov m.MainControlT_stages_pdu_held_access 0x1
	jmp LABEL_END_32
	LABEL_TRUE_32 :	mov m.MainControlT_stages_pdu_held_access 0x4
	LABEL_END_32 :	jmpeq LABEL_END_41 m.MainControlT_stages_pdu_held_access 0x0
	regrd m.MainControlT_stages_pdu_held_slots stages_pdu_held_cells m.MainControlT_stages_pdu_window
	mov m.MainControlT_stages_pdu_held_after m.MainControlT_stages_pdu_held_slots
	or m.MainControlT_stages_pdu_held_after m.MainControlT_stages_pdu_slot_bit
	jmpneq LABEL_FALSE_42 m.MainControlT_stages_pdu_held_access 0x3
	xor m.MainControlT_stages_pdu_held_after m.MainControlT_stages_pdu_slot_bit
	jmp LABEL_END_42
	LABEL_FALSE_42 :	jmpneq LABEL_END_42 m.MainControlT_stages_pdu_held_access 0x4
	mov m.MainControlT_stages_pdu_held_after 0x0
	LABEL_END_42 :	jmpeq LABEL_END_41 m.MainControlT_stages_pdu_held_access 0x1
	regwr stages_pdu_held_cells m.MainControlT_stages_pdu_window m.MainControlT_stages_pdu_held_after
	LABEL_END_41 :	mov m.MainControlT_stages_pdu_releasing 0
	jmpneq LABEL_FALSE_45 m.MainControlT_stages_pdu_step 0x2
	jmpneq LABEL_FALSE_45 m.MainControlT_stages_pdu_held_access 0x4
	mov h.response.dw0 m.MainControlT_stages_pdu_held_slots
	or h.response.dw0 m.MainControlT_stages_pdu_slot_bit
	mov h.response.dw1 0x1000000
	and h.response.cid_low 0xE0
	mov h.response.status 0x0
	mov m.local_metadata__verdict2 0x1
	mov m.MainControlT_stages_pdu_releasing 1
	jmp LABEL_END_45
	LABEL_FALSE_45 :	jmpeq LABEL_END_45 m.MainControlT_stages_pdu_held_slots 0x0
	jmpneq LABEL_FALSE_47 m.MainControlT_stages_pdu_step 0x3
	mov h.response.dw0 m.MainControlT_stages_pdu_held_slots
	mov h.response.dw1 0x1000000
	and h.response.cid_low 0xE0
	mov h.response.status 0x0
	mov m.local_metadata__verdict2 0x1
	mov m.MainControlT_stages_pdu_releasing 1
	jmp LABEL_END_45
	LABEL_FALSE_47 :	jmpneq LABEL_END_45 m.MainControlT_stages_pdu_held_access 0x1
	mov h.shim.notes 0x1
	LABEL_END_45 :	jmpneq LABEL_END_1 m.MainControlT_stages_pdu_releasing 0x1
	regadd _coalesced_responses_0 m.local_metadata__tenant5 1
	jmp LABEL_END_1
	jmp LABEL_END_1
	jmp LABEL_END_1
	LABEL_FALSE_1 :	jmpeq LABEL_END_1 m.local_metadata__role1 0x0
	jmpnv LABEL_FALSE_51 h.shim
	jmp LABEL_END_1
	LABEL_FALSE_51 :	mov m.local_metadata__verdict2 0x4
	mov m.local_metadata__flow_port18 m.local_metadata__port0
	mov m.local_metadata__flow_tenant23 0x0
	mov m.local_metadata__flow_lane24 0x3
	jmpnv LABEL_END_52 h.tcp
	jmpneq LABEL_FALSE_53 m.local_metadata__role1 0x1
	mov m.local_metadata__flow_host_tcp12 h.tcp.source
	mov m.local_metadata__flow_target_tcp13 h.tcp.destination
	jmp LABEL_END_53
	LABEL_FALSE_53 :	mov m.local_metadata__flow_host_tcp12 h.tcp.destination
	mov m.local_metadata__flow_target_tcp13 h.tcp.source
	LABEL_END_53 :	table _listener_0
	LABEL_END_52 :	jmpnv LABEL_FALSE_54 h.ipv4
	mov m.MainControlT_tmp_24 h.ipv4.dscp_ecn
	shr m.MainControlT_tmp_24 0x2
	mov m.MainControlT_tmp_25 m.MainControlT_tmp_24
	and m.MainControlT_tmp_25 0x3F
	mov m.MainControlT_tmp_26 m.MainControlT_tmp_25
	and m.MainControlT_tmp_26 0x3F
	mov m.local_metadata__flow_dscp19 m.MainControlT_tmp_26
	mov m.local_metadata__flow_frame_bytes21 h.ipv4.total_length
	add m.local_metadata__flow_frame_bytes21 0xE
	jmpneq LABEL_FALSE_55 m.local_metadata__role1 0x1
	mov m.local_metadata__flow_host_v410 h.ipv4.source
	mov m.local_metadata__flow_target_v411 h.ipv4.destination
	jmp LABEL_END_54
	LABEL_FALSE_55 :	mov m.local_metadata__flow_host_v410 h.ipv4.destination
	mov m.local_metadata__flow_target_v411 h.ipv4.source
	jmp LABEL_END_54
	LABEL_FALSE_54 :	jmpnv LABEL_END_54 h.ipv6
	mov m.MainControlT_tmp_29 h.ipv6.version_class
	shr m.MainControlT_tmp_29 0x6
	mov m.MainControlT_tmp_30 m.MainControlT_tmp_29
	and m.MainControlT_tmp_30 0x3F
	mov m.MainControlT_tmp_31 m.MainControlT_tmp_30
	and m.MainControlT_tmp_31 0x3F
	mov m.local_metadata__flow_dscp19 m.MainControlT_tmp_31
	mov m.local_metadata__flow_frame_bytes21 h.ipv6.payload_length
	add m.local_metadata__flow_frame_bytes21 0x36
	jmpneq LABEL_FALSE_57 m.local_metadata__role1 0x1
	mov m.local_metadata__flow_host_high14 h.ipv6.source_high
	mov m.local_metadata__flow_host_low15 h.ipv6.source_low
	mov m.local_metadata__flow_target_high16 h.ipv6.destination_high
	mov m.local_metadata__flow_target_low17 h.ipv6.destination_low
	jmp LABEL_END_54
	LABEL_FALSE_57 :	mov m.local_metadata__flow_host_high14 h.ipv6.destination_high
	mov m.local_metadata__flow_host_low15 h.ipv6.destination_low
	mov m.local_metadata__flow_target_high16 h.ipv6.source_high
	mov m.local_metadata__flow_target_low17 h.ipv6.source_low
	LABEL_END_54 :	jmpnv LABEL_FALSE_58 h.vlan
	mov m.local_metadata__flow_vlan20 h.vlan.priority_id
	and m.local_metadata__flow_vlan20 0xFFF
	add m.local_metadata__flow_frame_bytes21 0x4
	jmp LABEL_END_58
	LABEL_FALSE_58 :	mov m.local_metadata__flow_vlan20 0xFFFF
	LABEL_END_58 :	jmpneq LABEL_FALSE_59 m.local_metadata__verdict2 0x4
	regadd _other_frames_0 m.local_metadata__port0 1
	jmp LABEL_END_1
	LABEL_FALSE_59 :	mov m.local_metadata__flow_granted_lane26 0x3
	mov m.MainControlT_stages_wire_wire_classify_found 1
	jmpnv LABEL_FALSE_60 h.ipv4
	table _flow_v4_2
	jmpnh LABEL_FALSE_61
	jmp LABEL_END_60
	LABEL_FALSE_61 :	table _subnet_v4_2
	jmpnh LABEL_FALSE_62
	jmp LABEL_END_60
	LABEL_FALSE_62 :	mov m.MainControlT_stages_wire_wire_classify_found 0
	jmp LABEL_END_60
	LABEL_FALSE_60 :	table _flow_v6_2
	jmpnh LABEL_FALSE_63
	jmp LABEL_END_60
	LABEL_FALSE_63 :	table _subnet_v6_long_2
	jmpnh LABEL_FALSE_64
	jmp LABEL_END_60
	LABEL_FALSE_64 :	table _subnet_v6_2
	jmpnh LABEL_FALSE_65
	jmp LABEL_END_60
	LABEL_FALSE_65 :	mov m.MainControlT_stages_wire_wire_classify_found 0
	LABEL_END_60 :	jmpneq LABEL_FALSE_66 m.MainControlT_stages_wire_wire_classify_found 0x1
	jmp LABEL_END_66
	LABEL_FALSE_66 :	table _vlan_2
	jmpnh LABEL_FALSE_67
	jmp LABEL_END_66
	LABEL_FALSE_67 :	table _trusted_dscp_2
	LABEL_END_66 :	meter _tenant_rate_0 m.local_metadata__flow_tenant23 m.local_metadata__flow_frame_bytes21 0x0 m.MainControlT_stages_wire_wire_rotated
	jmpneq LABEL_FALSE_68 m.MainControlT_stages_wire_wire_rotated 0x0
	mov m.local_metadata__flow_colour25 0x0
	jmp LABEL_END_68
	LABEL_FALSE_68 :	jmpneq LABEL_FALSE_69 m.MainControlT_stages_wire_wire_rotated 0x1
	mov m.local_metadata__flow_colour25 0x1
	jmp LABEL_END_68
	LABEL_FALSE_69 :	mov m.local_metadata__flow_colour25 0x2
	LABEL_END_68 :	jmpeq LABEL_END_70 m.local_metadata__flow_colour25 0x0
	regadd _over_rate_frames_0 m.local_metadata__flow_tenant23 1
	LABEL_END_70 :	table _marking_1
	jmpneq LABEL_FALSE_71 m.local_metadata__flow_granted_lane26 0x2
	regadd _latency_frames_0_packets m.local_metadata__flow_tenant23 1
	regadd _latency_frames_0_bytes m.local_metadata__flow_tenant23 m.local_metadata__flow_frame_bytes21
	jmp LABEL_END_71
	LABEL_FALSE_71 :	jmpeq LABEL_END_71 m.local_metadata__flow_granted_lane26 0x0
	regadd _throughput_frames_0_packets m.local_metadata__flow_tenant23 1
	regadd _throughput_frames_0_bytes m.local_metadata__flow_tenant23 m.local_metadata__flow_frame_bytes21
	jmpneq LABEL_END_71 m.local_metadata__flow_lane24 0x2
	regadd _demoted_frames_0 m.local_metadata__flow_tenant23 1
	LABEL_END_71 :	mov m.local_metadata__verdict2 m.local_metadata__flow_granted_lane26
	jmpnv LABEL_FALSE_74 h.ipv4
	mov m.MainControlT_tmp_34 m.local_metadata__flow_dscp19
	shl m.MainControlT_tmp_34 0x2
	mov m.MainControlT_tmp_35 h.ipv4.dscp_ecn
	and m.MainControlT_tmp_35 0x3
	mov m.MainControlT_stages_wire_rewrite_dscp_dscp_ecn m.MainControlT_tmp_34
	or m.MainControlT_stages_wire_rewrite_dscp_dscp_ecn m.MainControlT_tmp_35
	jmpeq LABEL_END_1 m.MainControlT_stages_wire_rewrite_dscp_dscp_ecn h.ipv4.dscp_ecn
	mov m.MainControlT_tmp_37 h.ipv4.checksum
	xor m.MainControlT_tmp_37 0xFFFF
	mov m.MainControlT_stages_wire_rewrite_dscp_sum m.MainControlT_tmp_37
	add m.MainControlT_stages_wire_rewrite_dscp_sum m.MainControlT_stages_wire_rewrite_dscp_dscp_ecn
	mov m.MainControlT_tmp_40 h.ipv4.dscp_ecn
	xor m.MainControlT_tmp_40 0xFFFF
	add m.MainControlT_stages_wire_rewrite_dscp_sum m.MainControlT_tmp_40
	jmpgt LABEL_TRUE_76 m.MainControlT_stages_wire_rewrite_dscp_sum 0xFFFF
	jmp LABEL_END_76
	LABEL_TRUE_76 :	add m.MainControlT_stages_wire_rewrite_dscp_sum 0xFFFF0001
	LABEL_END_76 :	jmpgt LABEL_TRUE_77 m.MainControlT_stages_wire_rewrite_dscp_sum 0xFFFF
	jmp LABEL_END_77
	LABEL_TRUE_77 :	add m.MainControlT_stages_wire_rewrite_dscp_sum 0xFFFF0001
	LABEL_END_77 :	mov m.MainControlT_tmp_41 m.MainControlT_stages_wire_rewrite_dscp_sum
	xor m.MainControlT_tmp_41 0xFFFF
	mov m.MainControlT_tmp_42 m.MainControlT_tmp_41
	and m.MainControlT_tmp_42 0xFFFF
	mov m.MainControlT_tmp_43 m.MainControlT_tmp_42
	and m.MainControlT_tmp_43 0xFFFF
	mov m.MainControlT_tmp_44 m.MainControlT_tmp_43
	and m.MainControlT_tmp_44 0xFFFF
	mov h.ipv4.checksum m.MainControlT_tmp_44
	mov h.ipv4.dscp_ecn m.MainControlT_stages_wire_rewrite_dscp_dscp_ecn
	jmp LABEL_END_1
	jmp LABEL_END_1
	LABEL_FALSE_74 :	mov m.MainControlT_tmp_45 h.ipv6.version_class
	and m.MainControlT_tmp_45 0xF03F
	mov m.MainControlT_tmp_46 m.local_metadata__flow_dscp19
	and m.MainControlT_tmp_46 0x3F
	mov m.MainControlT_tmp_47 m.MainControlT_tmp_46
	and m.MainControlT_tmp_47 0x3F
	mov m.MainControlT_tmp_50 m.MainControlT_tmp_47
	shl m.MainControlT_tmp_50 0x6
	mov m.MainControlT_tmp_51 m.MainControlT_tmp_50
	and m.MainControlT_tmp_51 0xFC0
	mov h.ipv6.version_class m.MainControlT_tmp_45
	or h.ipv6.version_class m.MainControlT_tmp_51
	LABEL_END_1 :	jmpeq LABEL_END_78 m.local_metadata__verdict2 0x0
	jmpeq LABEL_FALSE_79 m.local_metadata__port0 0x0
	mov m.Laneway__steering_local_metadata__port0 m.local_metadata__port0
	mov m.Laneway__steering_local_metadata__verdict2 m.local_metadata__verdict2
	table _steering
	jmpnh LABEL_FALSE_80
	jmp LABEL_END_78
	LABEL_FALSE_80 :	mov m.local_metadata__verdict2 0x0
	jmp LABEL_END_78
	LABEL_FALSE_79 :	jmpneq LABEL_FALSE_81 m.local_metadata__verdict2 0x3
	mov m.pna_main_output_metadata_output_port 0x2
	mov m.local_metadata__egress_queue4 0x0
	jmp LABEL_END_78
	LABEL_FALSE_81 :	jmpneq LABEL_FALSE_82 m.local_metadata__verdict2 0x2
	mov m.pna_main_output_metadata_output_port 0x1
	mov m.local_metadata__egress_queue4 0x0
	jmp LABEL_END_78
	LABEL_FALSE_82 :	mov m.pna_main_output_metadata_output_port 0x0
	mov m.local_metadata__egress_queue4 0x0
	LABEL_END_78 :	jmpneq LABEL_END_83 m.local_metadata__verdict2 0x0
	drop
	LABEL_END_83 :	mov m.pna_main_output_metadata_class_of_service m.local_metadata__egress_queue4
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


