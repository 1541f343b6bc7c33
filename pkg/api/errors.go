package api

// ErrorCode names the kind of a failure. Scripts may rely on it, unlike on the wording. Every error has one.
type ErrorCode string

// The error codes, which docs/errors.md explains.
const (
	ErrorBackupOverdue     ErrorCode = "BackupOverdue"
	ErrorBadUsage          ErrorCode = "BadUsage"
	ErrorCheckFailed       ErrorCode = "CheckFailed"
	ErrorCloudFailed       ErrorCode = "CloudFailed"
	ErrorCloudUnreachable  ErrorCode = "CloudUnreachable"
	ErrorClusterStopped    ErrorCode = "ClusterStopped"
	ErrorDataAtRisk        ErrorCode = "DataAtRisk"
	ErrorDeletionProtected ErrorCode = "DeletionProtected"
	ErrorFailed            ErrorCode = "Failed"
	ErrorForbidden         ErrorCode = "Forbidden"
	ErrorInterrupted       ErrorCode = "Interrupted"
	ErrorInvalidFile       ErrorCode = "InvalidFile"
	ErrorInvalidLogin      ErrorCode = "InvalidLogin"
	ErrorKubernetesFailed  ErrorCode = "KubernetesFailed"
	ErrorLeaseHeld         ErrorCode = "LeaseHeld"
	ErrorLeaseLost         ErrorCode = "LeaseLost"
	ErrorLoginRefused      ErrorCode = "LoginRefused"
	ErrorNotConfirmed      ErrorCode = "NotConfirmed"
	ErrorPlanRefused       ErrorCode = "PlanRefused"
	ErrorPlanStale         ErrorCode = "PlanStale"
	ErrorQuotaExceeded     ErrorCode = "QuotaExceeded"
	ErrorSnapshotDamaged   ErrorCode = "SnapshotDamaged"
	ErrorStateDamaged      ErrorCode = "StateDamaged"
	ErrorStateLocked       ErrorCode = "StateLocked"
	ErrorStateMissing      ErrorCode = "StateMissing"
	ErrorStateUnreachable  ErrorCode = "StateUnreachable"
	ErrorStepFailed        ErrorCode = "StepFailed"
	ErrorTalosFailed       ErrorCode = "TalosFailed"
	ErrorTimedOut          ErrorCode = "TimedOut"
	ErrorUnhealthy         ErrorCode = "Unhealthy"
	ErrorWrongCluster      ErrorCode = "WrongCluster"
)
