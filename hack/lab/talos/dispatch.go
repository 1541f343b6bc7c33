package talos

import (
	"context"
	"slices"
	"strings"
	"sync"

	cosiapi "github.com/cosi-project/runtime/api/v1alpha1"
	"github.com/siderolabs/talos/pkg/machinery/api/common"
	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/role"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
)

// call is a request held in memory, so that it can be run on several nodes.
type call struct {
	stream  grpc.ServerStream
	service *grpc.ServiceDesc
	method  protoreflect.MethodDescriptor
	request proto.Message
}

func newMessage(descriptor protoreflect.MessageDescriptor) protoreflect.Message {
	kind, _ := protoregistry.GlobalTypes.FindMessageByName(descriptor.FullName()) // registered with its descriptor
	return kind.New()
}

func receive(name string, stream grpc.ServerStream) (*call, error) {
	service, method, _ := strings.Cut(strings.TrimPrefix(name, "/"), "/")
	for _, desc := range []*grpc.ServiceDesc{&machine.MachineService_ServiceDesc, &cosiapi.State_ServiceDesc} {
		found, err := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(service + "." + method))
		if descriptor, ok := found.(protoreflect.MethodDescriptor); err == nil && ok && desc.ServiceName == service {
			c := &call{stream, desc, descriptor, newMessage(descriptor.Input()).Interface()}
			return c, stream.RecvMsg(c.request)
		}
	}
	return nil, status.Errorf(codes.Unimplemented, "the lab's Talos does not serve %s", name)
}

// access returns the roles that may call a method, and whether it changes the node.
func access(method string) (allowed role.Set, write bool) {
	switch method {
	case "Version", "Hostname", "ServiceList", "Logs", "List", "Get", "Watch":
		return role.MakeSet(role.Admin, role.Operator, role.Reader), false
	case "EtcdMemberList", "EtcdStatus":
		return role.MakeSet(role.Admin, role.Operator, role.Reader, role.EtcdBackup), false
	case "EtcdSnapshot":
		return role.MakeSet(role.Admin, role.Operator, role.EtcdBackup), false
	case "Kubeconfig", "Read":
		return role.MakeSet(role.Admin), false
	case "ServiceRestart", "Reboot", "ImagePull":
		return role.MakeSet(role.Admin, role.Operator), true
	}
	return role.MakeSet(role.Admin), true
}

// run makes the call on one node, and hands each reply to send.
func (c *call) run(n *node, send func(any) error) error {
	ctx, method := c.stream.Context(), string(c.method.Name())
	allowed, write := access(method)
	if apply, ok := c.request.(*machine.ApplyConfigurationRequest); ok && apply.DryRun {
		write = false
	}
	n.fleet.mu.Lock()
	boot, maintenance, intercept, name := n.boot, n.config == nil, n.fleet.interceptor, n.server.Name
	n.fleet.mu.Unlock()
	switch {
	case boot == nil:
		return errOff()
	case maintenance && method != "Version" && method != "ApplyConfiguration":
		return status.Error(codes.Unimplemented, "API is not implemented in maintenance mode")
	case !maintenance && !callerRoles(ctx).IncludesAny(allowed):
		return status.Error(codes.PermissionDenied, "not authorized")
	}
	var server any = machined{node: n}
	if c.service == &cosiapi.State_ServiceDesc {
		server = resourceServer(boot.resources, callerRoles(ctx))
	}

	var reply any
	next := func() (err error) {
		if i := slices.IndexFunc(c.service.Methods, func(m grpc.MethodDesc) bool { return m.MethodName == method }); i >= 0 {
			reply, err = c.service.Methods[i].Handler(server, ctx, c.replay, nil)
			return err
		}
		i := slices.IndexFunc(c.service.Streams, func(s grpc.StreamDesc) bool { return s.StreamName == method })
		return c.service.Streams[i].Handler(server, &replayStream{ServerStream: c.stream, call: c, send: send})
	}
	if intercept == nil {
		intercept = func(_ Call, next func() error) error { return next() }
	}
	if err := intercept(Call{Server: name, Method: method, Request: c.request, Write: write}, next); err != nil || reply == nil {
		return err
	}
	return send(reply)
}

func errOff() error { return status.Error(codes.Unavailable, "the node went down") }

func (c *call) replay(into any) error {
	proto.Merge(into.(proto.Message), c.request)
	return nil
}

// replayStream gives a handler the first request again.
type replayStream struct {
	grpc.ServerStream
	call     *call
	send     func(any) error
	replayed bool
}

func (s *replayStream) SendMsg(message any) error { return s.send(message) }

func (s *replayStream) RecvMsg(into any) error {
	if s.replayed {
		return s.ServerStream.RecvMsg(into)
	}
	s.replayed = true
	return s.call.replay(into)
}

// fanOut makes the call on every target. Each reply is marked with its
// target, and a failure becomes a reply that carries the error.
func (c *call) fanOut(targets []string, resolve func(string) (*node, error)) error {
	var mu sync.Mutex
	merged := newMessage(c.method.Output())
	ctx, fail := context.WithCancelCause(c.stream.Context())
	defer fail(nil)
	var calls sync.WaitGroup
	for _, target := range targets {
		calls.Go(func() {
			mark := &common.Metadata{Hostname: target}
			send := func(message any) error {
				mu.Lock()
				defer mu.Unlock()
				reply := message.(proto.Message)
				stamp(reply.ProtoReflect(), mark)
				if c.method.IsStreamingServer() {
					return c.stream.SendMsg(reply)
				}
				proto.Merge(merged.Interface(), reply)
				return nil
			}
			n, err := resolve(target)
			if err == nil {
				err = c.run(n, send)
			}
			if err != nil {
				mark = &common.Metadata{Hostname: target, Error: err.Error(), Status: status.Convert(err).Proto()}
				if err := send(newMessage(c.method.Output()).Interface()); err != nil {
					fail(err)
				}
			}
		})
	}
	calls.Wait()
	if err := context.Cause(ctx); err != nil || c.method.IsStreamingServer() {
		return err
	}
	return c.stream.SendMsg(merged.Interface())
}

// stamp sets the metadata of a streamed reply, or of each message in a unary one.
func stamp(reply protoreflect.Message, mark *common.Metadata) {
	fields := reply.Descriptor().Fields()
	if field := fields.ByName("metadata"); field != nil {
		reply.Set(field, protoreflect.ValueOfMessage(mark.ProtoReflect()))
	} else if field := fields.ByName("messages"); field != nil {
		messages := reply.Mutable(field).List()
		if messages.Len() == 0 {
			messages.AppendMutable()
		}
		for i := range messages.Len() {
			stamp(messages.Get(i).Message(), mark)
		}
	}
}
