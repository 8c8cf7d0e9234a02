package ibv

import (
	"structs"
	"unsafe"
)

// Each tag is a name in C, which the tests compare with the headers. "prefix"
// marks a struct of which only the start is declared: the library allocates it,
// or is told its size. Blank fields stand for members that are not used here.

// Device is an adapter that may not be open.
type Device struct {
	_         structs.HostLayout `c:"struct ibv_device"`
	_         [2]uintptr
	NodeType  int32     `c:"node_type"`
	Transport Transport `c:"transport_type"`
	name      [64]byte  `c:"name"`
	devName   [64]byte  `c:"dev_name"`
	devPath   [256]byte `c:"dev_path"`
	ibdevPath [256]byte `c:"ibdev_path"`
}

// contextOps holds the driver's fast path, which the library does not export.
type contextOps struct {
	_           structs.HostLayout `c:"struct ibv_context_ops"`
	_           [7]uintptr
	allocMW     uintptr `c:"alloc_mw"`
	_           uintptr
	deallocMW   uintptr `c:"dealloc_mw"`
	_           uintptr
	pollCQ      uintptr `c:"poll_cq"`
	reqNotifyCQ uintptr `c:"req_notify_cq"`
	_           [7]uintptr
	postSRQRecv uintptr `c:"post_srq_recv"`
	_           [4]uintptr
	postSend    uintptr `c:"post_send"`
	postRecv    uintptr `c:"post_recv"`
	_           [5]uintptr
}

// Context is an open device.
type Context struct {
	_              structs.HostLayout `c:"struct ibv_context"`
	Device         *Device            `c:"device"`
	ops            contextOps         `c:"ops"`
	CmdFD          int32              `c:"cmd_fd"`
	AsyncFD        int32              `c:"async_fd"`
	NumCompVectors int32              `c:"num_comp_vectors"`
	_              [mutexWords]uint64
	abiCompat      uintptr `c:"abi_compat"`
}

// extendedContext is the end of the struct around a Context, which grows at its front.
type extendedContext struct {
	_             structs.HostLayout `c:"struct verbs_context,suffix"`
	queryPort     uintptr            `c:"query_port"`
	_             [26]uintptr
	queryDeviceEx uintptr `c:"query_device_ex"`
	_             [5]uintptr
	createQPEx    uintptr `c:"create_qp_ex"`
	_             [5]uintptr
	size          uintptr `c:"sz"`
	context       Context `c:"context"`
}

// DeviceAttr is a device's identity and limits.
type DeviceAttr struct {
	_               structs.HostLayout `c:"struct ibv_device_attr"`
	fwVer           [64]byte           `c:"fw_ver"`
	NodeGUID        [8]byte            `c:"node_guid"`
	SysImageGUID    [8]byte            `c:"sys_image_guid"`
	MaxMRSize       uint64             `c:"max_mr_size"`
	PageSizeCap     uint64             `c:"page_size_cap"`
	VendorID        uint32             `c:"vendor_id"`
	VendorPartID    uint32             `c:"vendor_part_id"`
	HWVer           uint32             `c:"hw_ver"`
	MaxQP           int32              `c:"max_qp"`
	MaxQPWR         int32              `c:"max_qp_wr"`
	DeviceCapFlags  uint32             `c:"device_cap_flags"`
	MaxSGE          int32              `c:"max_sge"`
	MaxSGERd        int32              `c:"max_sge_rd"`
	MaxCQ           int32              `c:"max_cq"`
	MaxCQE          int32              `c:"max_cqe"`
	MaxMR           int32              `c:"max_mr"`
	MaxPD           int32              `c:"max_pd"`
	MaxQPRdAtom     int32              `c:"max_qp_rd_atom"`
	MaxEERdAtom     int32              `c:"max_ee_rd_atom"`
	MaxResRdAtom    int32              `c:"max_res_rd_atom"`
	MaxQPInitRdAtom int32              `c:"max_qp_init_rd_atom"`
	MaxEEInitRdAtom int32              `c:"max_ee_init_rd_atom"`
	AtomicCap       uint32             `c:"atomic_cap"`
	_               [11]int32
	MaxSRQ          int32  `c:"max_srq"`
	MaxSRQWR        int32  `c:"max_srq_wr"`
	MaxSRQSGE       int32  `c:"max_srq_sge"`
	MaxPKeys        uint16 `c:"max_pkeys"`
	LocalCAAckDelay uint8  `c:"local_ca_ack_delay"`
	PhysPortCnt     uint8  `c:"phys_port_cnt"`
}

// ODPCaps is what a device can do with memory that is not pinned.
type ODPCaps struct {
	_       structs.HostLayout `c:"struct ibv_odp_caps"`
	General ODPGeneral         `c:"general_caps"`
	RC      ODPOps             `c:"per_transport_caps.rc_odp_caps"`
	UC      ODPOps             `c:"per_transport_caps.uc_odp_caps"`
	UD      ODPOps             `c:"per_transport_caps.ud_odp_caps"`
}

// DeviceAttrEx is DeviceAttr with later additions.
type DeviceAttrEx struct {
	_          structs.HostLayout `c:"struct ibv_device_attr_ex,prefix"`
	DeviceAttr `c:"orig_attr"`
	_          uint32
	ODP        ODPCaps `c:"odp_caps"`
	_          [2]uint64
	CapFlagsEx uint64 `c:"device_cap_flags_ex"`
	_          [14]uint64
}

// PortAttr is a port's state and limits.
type PortAttr struct {
	_             structs.HostLayout `c:"struct ibv_port_attr,prefix"`
	State         PortState          `c:"state"`
	MaxMTU        MTU                `c:"max_mtu"`
	ActiveMTU     MTU                `c:"active_mtu"`
	GIDTblLen     int32              `c:"gid_tbl_len"`
	PortCapFlags  uint32             `c:"port_cap_flags"`
	MaxMsgSz      uint32             `c:"max_msg_sz"`
	BadPKeyCntr   uint32             `c:"bad_pkey_cntr"`
	QKeyViolCntr  uint32             `c:"qkey_viol_cntr"`
	PKeyTblLen    uint16             `c:"pkey_tbl_len"`
	LID           uint16             `c:"lid"`
	SMLID         uint16             `c:"sm_lid"`
	LMC           uint8              `c:"lmc"`
	MaxVLNum      uint8              `c:"max_vl_num"`
	SMSL          uint8              `c:"sm_sl"`
	SubnetTimeout uint8              `c:"subnet_timeout"`
	InitTypeReply uint8              `c:"init_type_reply"`
	ActiveWidth   uint8              `c:"active_width"`
	ActiveSpeed   uint8              `c:"active_speed"`
	PhysState     uint8              `c:"phys_state"`
	LinkLayer     LinkLayer          `c:"link_layer"`
	Flags         uint8              `c:"flags"`
	PortCapFlags2 uint16             `c:"port_cap_flags2"`
}

// GID is the address of a port. On RoCE it is an IPv6 or IPv4-mapped address.
type GID [16]byte

// GIDEntry is a row of a port's GID table.
type GIDEntry struct {
	_       structs.HostLayout `c:"struct ibv_gid_entry"`
	_       [0]uint64          // C aligns a GID to 8 bytes
	GID     GID                `c:"gid"`
	Index   uint32             `c:"gid_index"`
	Port    uint32             `c:"port_num"`
	Type    GIDType            `c:"gid_type"`
	IfIndex uint32             `c:"ndev_ifindex"` // the network interface, or 0
}

// AsyncEvent is news of a device, port, queue pair or completion queue.
type AsyncEvent struct {
	_       structs.HostLayout `c:"struct ibv_async_event"`
	element uintptr            `c:"element"`
	Type    EventType          `c:"event_type"`
}

// PD is a protection domain.
type PD struct {
	_       structs.HostLayout `c:"struct ibv_pd"`
	Context *Context           `c:"context"`
	Handle  uint32             `c:"handle"`
}

// MR is a registered memory region.
type MR struct {
	_       structs.HostLayout `c:"struct ibv_mr"`
	Context *Context           `c:"context"`
	PD      *PD                `c:"pd"`
	Addr    uintptr            `c:"addr"`
	Length  uintptr            `c:"length"`
	Handle  uint32             `c:"handle"`
	LKey    uint32             `c:"lkey"`
	RKey    uint32             `c:"rkey"`
}

// MW is a memory window.
type MW struct {
	_       structs.HostLayout `c:"struct ibv_mw"`
	Context *Context           `c:"context"`
	PD      *PD                `c:"pd"`
	RKey    uint32             `c:"rkey"` // the caller sets it once a bind has been posted
	Handle  uint32             `c:"handle"`
	Type    uint32             `c:"type"`
}

// SRQ is a shared receive queue.
type SRQ struct {
	_       structs.HostLayout `c:"struct ibv_srq,prefix"`
	Context *Context           `c:"context"`
}

type srqInitAttr struct {
	_      structs.HostLayout `c:"struct ibv_srq_init_attr"`
	tag    uintptr            `c:"srq_context"`
	maxWR  uint32             `c:"attr.max_wr"`
	maxSGE uint32             `c:"attr.max_sge"`
	limit  uint32             `c:"attr.srq_limit"`
}

// ECE is a maker's own options for a connection, such as its congestion control.
type ECE struct {
	_       structs.HostLayout `c:"struct ibv_ece"`
	Vendor  uint32             `c:"vendor_id"`
	Options uint32             `c:"options"`
	_       uint32
}

// CompChannel tells of completions through a file descriptor.
type CompChannel struct {
	_       structs.HostLayout `c:"struct ibv_comp_channel"`
	Context *Context           `c:"context"`
	FD      int32              `c:"fd"`
	_       int32
}

// CQ is a completion queue.
type CQ struct {
	_       structs.HostLayout `c:"struct ibv_cq,prefix"`
	Context *Context           `c:"context"`
	Channel *CompChannel       `c:"channel"`
	Tag     uintptr            `c:"cq_context"`
	Handle  uint32             `c:"handle"`
	CQE     int32              `c:"cqe"` // its real size
}

// QP is a queue pair.
type QP struct {
	_       structs.HostLayout `c:"struct ibv_qp,prefix"`
	Context *Context           `c:"context"`
	Tag     uintptr            `c:"qp_context"`
	PD      *PD                `c:"pd"`
	SendCQ  *CQ                `c:"send_cq"`
	RecvCQ  *CQ                `c:"recv_cq"`
	_       uintptr
	Handle  uint32  `c:"handle"`
	Num     uint32  `c:"qp_num"`
	State   QPState `c:"state"` // as last set or queried
	Type    QPType  `c:"qp_type"`
}

// QPCap is the sizes of a queue pair.
type QPCap struct {
	_             structs.HostLayout `c:"struct ibv_qp_cap"`
	MaxSendWR     uint32             `c:"max_send_wr"`
	MaxRecvWR     uint32             `c:"max_recv_wr"`
	MaxSendSGE    uint32             `c:"max_send_sge"`
	MaxRecvSGE    uint32             `c:"max_recv_sge"`
	MaxInlineData uint32             `c:"max_inline_data"`
}

// QPInitAttr describes a queue pair to create.
type QPInitAttr struct {
	_        structs.HostLayout `c:"struct ibv_qp_init_attr"`
	Tag      uintptr            `c:"qp_context"` // any number, kept as QP.Tag
	SendCQ   *CQ                `c:"send_cq"`
	RecvCQ   *CQ                `c:"recv_cq"`
	SRQ      *SRQ               `c:"srq"`
	Cap      QPCap              `c:"cap"`
	Type     QPType             `c:"qp_type"`
	SQSigAll int32              `c:"sq_sig_all"`
}

// GlobalRoute is the routed part of a path.
type GlobalRoute struct {
	_            structs.HostLayout `c:"struct ibv_global_route"`
	_            [0]uint64          // C aligns a GID to 8 bytes
	DGID         GID                `c:"dgid"`
	FlowLabel    uint32             `c:"flow_label"`
	SGIDIndex    uint8              `c:"sgid_index"`
	HopLimit     uint8              `c:"hop_limit"`
	TrafficClass uint8              `c:"traffic_class"`
}

// AHAttr is a path to a peer.
type AHAttr struct {
	_           structs.HostLayout `c:"struct ibv_ah_attr"`
	GRH         GlobalRoute        `c:"grh"`
	DLID        uint16             `c:"dlid"`
	SL          uint8              `c:"sl"`
	SrcPathBits uint8              `c:"src_path_bits"`
	StaticRate  uint8              `c:"static_rate"`
	IsGlobal    uint8              `c:"is_global"`
	PortNum     uint8              `c:"port_num"`
}

// QPAttr is the settings of a queue pair.
type QPAttr struct {
	_                structs.HostLayout `c:"struct ibv_qp_attr"`
	State            QPState            `c:"qp_state"`
	CurState         QPState            `c:"cur_qp_state"`
	PathMTU          MTU                `c:"path_mtu"`
	PathMigState     uint32             `c:"path_mig_state"`
	QKey             uint32             `c:"qkey"`
	RQPSN            uint32             `c:"rq_psn"`
	SQPSN            uint32             `c:"sq_psn"`
	DestQPNum        uint32             `c:"dest_qp_num"`
	AccessFlags      Access             `c:"qp_access_flags"`
	Cap              QPCap              `c:"cap"`
	AH               AHAttr             `c:"ah_attr"`
	AltAH            AHAttr             `c:"alt_ah_attr"`
	PKeyIndex        uint16             `c:"pkey_index"`
	AltPKeyIndex     uint16             `c:"alt_pkey_index"`
	EnSQDAsyncNotify uint8              `c:"en_sqd_async_notify"`
	SQDraining       uint8              `c:"sq_draining"`
	MaxRdAtomic      uint8              `c:"max_rd_atomic"`
	MaxDestRdAtomic  uint8              `c:"max_dest_rd_atomic"`
	MinRNRTimer      uint8              `c:"min_rnr_timer"`
	PortNum          uint8              `c:"port_num"`
	Timeout          uint8              `c:"timeout"`
	RetryCnt         uint8              `c:"retry_cnt"`
	RNRRetry         uint8              `c:"rnr_retry"`
	AltPortNum       uint8              `c:"alt_port_num"`
	AltTimeout       uint8              `c:"alt_timeout"`
	RateLimit        uint32             `c:"rate_limit"`
}

// SGE is a piece of local memory. Some adapters take a Length of 0 for 2 GiB:
// for an empty message, set NumSGE to 0.
type SGE struct {
	_      structs.HostLayout `c:"struct ibv_sge"`
	Addr   uint64             `c:"addr"`
	Length uint32             `c:"length"`
	LKey   uint32             `c:"lkey"`
}

// SendWR is a request to send, write or read.
type SendWR struct {
	_          structs.HostLayout `c:"struct ibv_send_wr"`
	ID         uint64             `c:"wr_id"`
	Next       *SendWR            `c:"next"`
	SGList     *SGE               `c:"sg_list"`
	NumSGE     int32              `c:"num_sge"`
	Opcode     WROpcode           `c:"opcode"`
	Flags      SendFlags          `c:"send_flags"`
	Imm        BE32               `c:"imm_data"` // for WRLocalInv, the key, as it is
	RemoteAddr uint64             `c:"wr.rdma.remote_addr"`
	RKey       uint32             `c:"wr.rdma.rkey"`
	_          [3]uint64
	BindMW     *MW    `c:"bind_mw.mw"`
	BindKey    uint32 `c:"bind_mw.rkey"`
	BindMR     *MR    `c:"bind_mw.bind_info.mr"`
	BindAddr   uint64 `c:"bind_mw.bind_info.addr"`
	BindLength uint64 `c:"bind_mw.bind_info.length"`
	BindAccess Access `c:"bind_mw.bind_info.mw_access_flags"`
}

// SetAtomic fills in wr.atomic, which shares its place with RemoteAddr and RKey.
func (wr *SendWR) SetAtomic(addr uint64, key uint32, compareAdd, swap uint64) {
	*(*[4]uint64)(unsafe.Pointer(&wr.RemoteAddr)) = [4]uint64{addr, compareAdd, swap, uint64(key)}
}

// RecvWR is a request to receive.
type RecvWR struct {
	_      structs.HostLayout `c:"struct ibv_recv_wr"`
	ID     uint64             `c:"wr_id"`
	Next   *RecvWR            `c:"next"`
	SGList *SGE               `c:"sg_list"`
	NumSGE int32              `c:"num_sge"`
}

// WC is a completion. Unless Status is WCSuccess, only ID, Status, VendorErr
// and QPNum mean anything.
type WC struct {
	_            structs.HostLayout `c:"struct ibv_wc"`
	ID           uint64             `c:"wr_id"`
	Status       WCStatus           `c:"status"`
	Opcode       WCOpcode           `c:"opcode"`
	VendorErr    uint32             `c:"vendor_err"`
	ByteLen      uint32             `c:"byte_len"`
	Imm          BE32               `c:"imm_data"`
	QPNum        uint32             `c:"qp_num"`
	SrcQP        uint32             `c:"src_qp"`
	Flags        WCFlags            `c:"wc_flags"`
	PKeyIndex    uint16             `c:"pkey_index"`
	SLID         uint16             `c:"slid"`
	SL           uint8              `c:"sl"`
	DLIDPathBits uint8              `c:"dlid_path_bits"`
}

// EventChannel tells of connection manager events through a file descriptor.
type EventChannel struct {
	_  structs.HostLayout `c:"struct rdma_event_channel,prefix"`
	FD int32              `c:"fd"`
}

// sockaddr4 is an IPv4 address and port.
type sockaddr4 struct {
	_      structs.HostLayout `c:"struct sockaddr_in"`
	_      [0]uint32          // C aligns the address to 4 bytes
	family uint16             `c:"sin_family"`
	port   [2]byte            `c:"sin_port"`
	addr   [4]byte            `c:"sin_addr"`
	_      [8]byte
}

// sockaddr6 is an IPv6 address and port.
type sockaddr6 struct {
	_      structs.HostLayout `c:"struct sockaddr_in6"`
	family uint16             `c:"sin6_family"`
	port   [2]byte            `c:"sin6_port"`
	_      uint32
	addr   [16]byte `c:"sin6_addr"`
	scope  uint32   `c:"sin6_scope_id"`
}

// sockaddr has room for any address.
type sockaddr struct {
	_      structs.HostLayout `c:"struct sockaddr_storage"`
	family uint16             `c:"ss_family"`
	_      [15]uint64
}

// PathRec is a resolved InfiniBand or RoCE route.
type PathRec struct {
	_                      structs.HostLayout `c:"struct ibv_sa_path_rec"`
	_                      [0]uint64          // C aligns a GID to 8 bytes
	DGID                   GID                `c:"dgid"`
	SGID                   GID                `c:"sgid"`
	DLID                   [2]byte            `c:"dlid"`
	SLID                   [2]byte            `c:"slid"`
	_                      int32
	FlowLabel              BE32  `c:"flow_label"`
	HopLimit               uint8 `c:"hop_limit"`
	TrafficClass           uint8 `c:"traffic_class"`
	Reversible             int32 `c:"reversible"`
	NumbPath               uint8 `c:"numb_path"`
	_                      [1]byte
	PKey                   [2]byte `c:"pkey"`
	SL                     uint8   `c:"sl"`
	MTUSelector            uint8   `c:"mtu_selector"`
	MTU                    uint8   `c:"mtu"` // a code, as for type MTU
	RateSelector           uint8   `c:"rate_selector"`
	Rate                   uint8   `c:"rate"`
	PacketLifeTimeSelector uint8   `c:"packet_life_time_selector"`
	PacketLifeTime         uint8   `c:"packet_life_time"`
	Preference             uint8   `c:"preference"`
}

// ID is the connection manager's counterpart of a socket.
type ID struct {
	_         structs.HostLayout `c:"struct rdma_cm_id,prefix"`
	Verbs     *Context           `c:"verbs"` // nil until bound to a device, and owned by the library
	Channel   *EventChannel      `c:"channel"`
	Tag       uintptr            `c:"context"` // a new connection inherits that of its listener
	QP        *QP                `c:"qp"`
	src       sockaddr           `c:"route.addr.src_storage"`
	dst       sockaddr           `c:"route.addr.dst_storage"`
	SGID      GID                `c:"route.addr.addr.ibaddr.sgid"`
	DGID      GID                `c:"route.addr.addr.ibaddr.dgid"`
	PKey      [2]byte            `c:"route.addr.addr.ibaddr.pkey"`
	Path      *PathRec           `c:"route.path_rec"` // nil on iWARP and before the route is known
	NumPaths  int32              `c:"route.num_paths"`
	_         int32
	PortSpace PortSpace `c:"ps"`
	PortNum   uint8     `c:"port_num"`
}

// ConnParam is what one side offers when connecting.
type ConnParam struct {
	_                  structs.HostLayout `c:"struct rdma_conn_param"`
	privateData        *byte              `c:"private_data"`
	privateDataLen     uint8              `c:"private_data_len"`
	ResponderResources uint8              `c:"responder_resources"`
	InitiatorDepth     uint8              `c:"initiator_depth"`
	FlowControl        uint8              `c:"flow_control"`
	RetryCount         uint8              `c:"retry_count"`
	RNRRetryCount      uint8              `c:"rnr_retry_count"`
	SRQ                uint8              `c:"srq"`
	QPNum              uint32             `c:"qp_num"`
}

// CMEvent is a connection manager event. It is valid until Ack.
type CMEvent struct {
	_        structs.HostLayout `c:"struct rdma_cm_event,prefix"`
	ID       *ID                `c:"id"` // for CMConnectRequest, a new ID that the receiver must destroy
	ListenID *ID                `c:"listen_id"`
	Type     CMEventType        `c:"event"`
	Status   int32              `c:"status"` // 0, a negative errno, or a reason for rejection from the transport
	Conn     ConnParam          `c:"param.conn"`
}
