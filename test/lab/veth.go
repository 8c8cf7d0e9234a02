package lab

// The two ends of a Veth, and the largest packet between them.
const (
	NearAddr = "192.0.2.1"
	FarAddr  = "192.0.2.2"
	VethMTU  = 1500
)
